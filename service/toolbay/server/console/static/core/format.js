// Numbers and names, as people read them.

export const MIB = 1024 * 1024;

export const number = (value) => value.toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const percent = (share) => `${Math.round(share * 100)}%`;

export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const step = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  const scaled = size / 1024 ** step;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${units[step]}`;
}

export const mebibytes = (size) => bytes(size * MIB);

export function duration(ms) {
  if (ms < 999.5) return `${Number(ms.toFixed(ms < 10 ? 1 : 0))} ms`;
  if (ms < 59_950) return `${Number((ms / 1000).toFixed(1))} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min${seconds % 60 ? ` ${seconds % 60} s` : ""}`;
  return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
}

/** Ids begin with their time, so it is the end that tells them apart. */
export const shortId = (id) => id.replace(/_.+(.{8})$/, "_…$1");

export const sessionName = ({ id, labels }) => labels.name || labels.task || shortId(id);

export const actorName = (actor) => (actor ? actor.name || shortId(actor.key_id) : "Toolbay");
