// What stands in for content: nothing yet, nothing at all, or a failure.

import { fill, h, icon } from "../core/dom.js";
import { button } from "./controls.js";

export const loading = () => h("div.loading", { role: "status" }, icon("busy"), "Loading…");

export const empty = (name, title, text, ...more) =>
  h("div.empty", h("div.emblem", icon(name)), h("h2", title), h("p.muted", text), more);

export function failure(error, retry) {
  const again = retry && button("Try again", retry, { icon: "refresh" });
  const element = empty(
    "alert",
    error.status === 403 ? "Not allowed" : "That did not load",
    error.message,
    again,
  );
  element.role = "alert";
  return element;
}

/** Fills `parent` with what `make` gives, or with its failure and a way to try again. */
export async function load(parent, signal, make) {
  if (!parent.firstChild) fill(parent, loading());
  try {
    const content = await make();
    if (!signal.aborted) fill(parent, content);
  } catch (error) {
    if (!signal.aborted)
      fill(
        parent,
        failure(error, () => load(parent, signal, make)),
      );
  }
}
