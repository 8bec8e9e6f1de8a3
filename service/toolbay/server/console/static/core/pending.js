// The calls that wait for approval. The frame asks the server, and any view may listen.

import { getAll } from "./api.js";
import { poll } from "./polling.js";

const listeners = new Set();
let latest = null;
let again = () => {};

export function watchPending(listener, signal) {
  latest = null;
  onPending(listener, signal);
  async function load() {
    latest = (await getAll("/v1/approvals", { query: { state: "pending", limit: 100 }, signal })).items;
    for (const each of listeners) each(latest);
  }
  // Also out of sight, where the count in the tab's title is the only sign.
  again = poll(load, 2000, signal, { unseen: true });
}

export function onPending(listener, signal) {
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
  if (latest) listener(latest);
}

export const refreshPending = () => again();
