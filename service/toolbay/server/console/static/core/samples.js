// Recent measurements of sessions. The API gives only the present, so history starts when the console looks.

import { get, sessionPath } from "./api.js";

const KEPT_MS = 5 * 60_000;
const MAX_SESSIONS = 200;

const histories = new Map();

export const samplesOf = (id) => histories.get(id) ?? [];

/** Measuring files can take many seconds, so it goes on beside the samples, which pick its result up. */
export const measureDisk = (id, signal) => get(`${sessionPath(id)}/resources`, { signal });

export async function takeSample(id, signal) {
  const use = await get(`${sessionPath(id)}/resources`, { query: { measure_disk: false }, signal });
  const at = Date.now();
  const samples = samplesOf(id).filter((sample) => at - sample.at < KEPT_MS);
  const last = samples.at(-1);
  // The counter starts again with the sandbox.
  const isCounted = use.cpu_ms != null && last?.cpu_ms != null && use.cpu_ms >= last.cpu_ms && at > last.at;
  samples.push({ ...use, at, cpus: isCounted ? (use.cpu_ms - last.cpu_ms) / (at - last.at) : null });
  histories.delete(id);
  histories.set(id, samples);
  if (histories.size > MAX_SESSIONS) histories.delete(histories.keys().next().value);
}
