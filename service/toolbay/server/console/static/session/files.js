// A session's files: a directory on one side, and the chosen file on the other.

import { get, getBytes, sessionPath } from "../core/api.js";
import { fill, h, icon, markCurrent } from "../core/dom.js";
import { MIB, bytes } from "../core/format.js";
import { nested, sessionLink } from "../core/router.js";
import { moment } from "../core/time.js";
import { button, notice, saveAs } from "../parts/controls.js";
import { empty, load, loading } from "../parts/states.js";
import { literalName, sourceBlock } from "../parts/text.js";

const PAGE = 500;
const MAX_TEXT_BYTES = MIB / 2;
const MAX_IMAGE_BYTES = 16 * MIB;
const MAX_DOWNLOAD_BYTES = 256 * MIB;
// No SVG: opened in a tab of its own, it would be a document of this origin.
const IMAGE_TYPES = new Map(
  Object.entries({ png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp" }),
);

export function filesTab({ session, query, signal }) {
  const route = `${sessionPath(session.id)}/files`;
  const directory = query.get("path") ?? session.workspace;
  const linkTo = (path) => sessionLink(session.id, "files", { path });
  const listing = h("div.scroller");
  const viewer = h("div.panel", empty("file", "No file chosen", "Choose a file to read it here."));
  let viewing = nested(signal);

  async function page(cursor) {
    const { items, next_cursor: next } = await get(`${route}/list`, {
      query: { path: directory, cursor, limit: PAGE },
      signal,
    });
    if (!items.length && !cursor)
      return empty("files", "Empty directory", "Files show up here once something writes them.");
    const more = h("div.more", next && button("Show more", async () => more.replaceWith(await page(next))));
    return h("div", items.sort((one, other) => isDirectory(other) - isDirectory(one)).map(item), more);
  }

  function item(entry) {
    const name = h(
      "span.clip.grow",
      literalName(entry.name),
      entry.link_target && h("span.muted", " → ", literalName(entry.link_target)),
    );
    if (isDirectory(entry))
      return h("a.item", { href: linkTo(entry.path), "data-row": true }, icon("files"), name);
    const size = h("span.muted.small", entry.type === "file" && bytes(entry.size_bytes));
    const onclick = (event) => view(entry, event.currentTarget);
    return h(
      "button.item",
      { type: "button", "data-row": true, onclick },
      icon(entry.link_target ? "link" : "file"),
      name,
      size,
    );
  }

  function view(entry, row) {
    markCurrent(listing.querySelectorAll(".item"), row);
    viewing.abort();
    viewing = nested(signal);
    const { signal: life } = viewing;
    const content = h("div.scroller", loading());
    const about = h("span.muted.small.minor", `${entry.mode} · `, moment(entry.mtime_ms));
    const save = button("Download", () => download(route, entry, signal), { icon: "download", bare: true });
    fill(viewer, h("header", h("strong.clip.grow", literalName(entry.name)), about, save), content);
    load(content, life, () => preview(route, entry, life));
  }

  const refresh = () => load(listing, signal, () => page(null));
  refresh();
  return h(
    "div.split",
    h(
      "div.panel",
      h("header", crumbs(directory, linkTo), button("Refresh", refresh, { icon: "refresh", bare: true })),
      listing,
    ),
    viewer,
  );
}

const isDirectory = ({ type, target_type: target }) => type === "directory" || target === "directory";

function crumbs(directory, linkTo) {
  const names = directory.split("/").filter(Boolean);
  const links = names.map((name, index) => [
    index > 0 && "/",
    h("a", { href: linkTo(`/${names.slice(0, index + 1).join("/")}`) }, literalName(name)),
  ]);
  return h(
    "nav.crumbs.grow",
    { "aria-label": "Path" },
    h("a", { href: linkTo("/"), "aria-label": "Root" }, "/"),
    links,
  );
}

async function preview(route, { path, name }, signal) {
  const imageType = IMAGE_TYPES.get(name.split(".").at(-1).toLowerCase());
  const { blob, isCut } = await getBytes(route, imageType ? MAX_IMAGE_BYTES : MAX_TEXT_BYTES, {
    query: { path },
    signal,
  });
  if (!blob.size) return empty("file", "Empty file", "It has no bytes.");
  const unreadable = () =>
    empty(
      "file",
      "Not shown",
      "This is neither text nor an image that fits here. Download it to look inside.",
    );
  if (imageType) {
    if (isCut) return unreadable();
    const src = URL.createObjectURL(blob.slice(0, blob.size, `image/${imageType}`));
    signal.addEventListener("abort", () => URL.revokeObjectURL(src));
    return h("img.picture", { src, alt: name, onerror: (event) => event.target.replaceWith(unreadable()) });
  }
  const text = decode(new Uint8Array(await blob.arrayBuffer()), isCut);
  if (text.includes("\0")) return unreadable();
  return [
    isCut && notice("info", `These are the first ${bytes(MAX_TEXT_BYTES)}. Download the file for the rest.`),
    sourceBlock(text),
  ];
}

function decode(data, isCut) {
  const mark = { "255,254": "utf-16le", "254,255": "utf-16be" }[data.subarray(0, 2).join()];
  try {
    // As a stream, so that a character cut in two at the end is no fault.
    return new TextDecoder(mark ?? "utf-8", { fatal: !mark }).decode(data, { stream: isCut });
  } catch {
    return new TextDecoder("windows-1252").decode(data);
  }
}

async function download(route, { path, name, size_bytes: size }, signal) {
  const found =
    size <= MAX_DOWNLOAD_BYTES && (await getBytes(route, MAX_DOWNLOAD_BYTES, { query: { path }, signal }));
  if (!found || found.isCut)
    throw new Error(`The file is over ${bytes(MAX_DOWNLOAD_BYTES)}. Fetch it with toolbay cp.`);
  saveAs(found.blob, name);
}
