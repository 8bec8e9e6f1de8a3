// Buttons, badges, fields and the other small things that every view uses.

import { h, icon } from "../core/dom.js";

const TOAST_MS = 5000;
const STATE_TONES = { running: "good", creating: "info", lost: "bad" };

/** While `action` runs the button takes no second press, and a failure is shown as a toast. */
export function button(label, action, { icon: name, tone, bare = false, disabled = false } = {}) {
  const attributes = { type: "button", disabled, "data-tone": tone, onclick: press };
  const element = bare
    ? h("button.button.bare", { ...attributes, "aria-label": label, title: label }, icon(name))
    : h("button.button", attributes, name && icon(name), label);
  async function press() {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      if (error.name !== "AbortError") toast(error.message, "bad");
    } finally {
      element.ariaBusy = null;
    }
  }
  return element;
}

export function toast(text, tone = "good") {
  const element = h("div.toast", { "data-tone": tone }, icon(tone === "good" ? "check" : "alert"), text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), tone === "good" ? TOAST_MS : 2 * TOAST_MS);
}

export function copyButton(label, text) {
  async function copy() {
    if (!navigator.clipboard)
      throw new Error("A browser copies only on HTTPS or localhost. Select the text.");
    await navigator.clipboard.writeText(text);
    toast("Copied");
  }
  return button(label, copy, { icon: "copy", bare: true });
}

export function saveAs(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

export const badge = (text, tone) => h("span.badge", { "data-tone": tone }, text);

export const stateBadge = (state) => h("span.badge.state", { "data-tone": STATE_TONES[state] }, state);

export const notice = (tone, ...content) =>
  h("div.notice", { "data-tone": tone }, icon(tone === "info" ? "info" : "alert"), h("div", content));

export const heading = (title, text, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p.muted", text)), h("div.actions", actions));

export const field = (label, control, hint) =>
  h("div.field", h("label", h("span", label), control), hint && h("small.muted", hint));

export const checkbox = (label, attributes) =>
  h("label.checkbox", h("input", { type: "checkbox", ...attributes }), label);

/** Each option is a value, or a value and its text. */
export function select(attributes, options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    attributes,
    pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

export function searchBox(label, onChange) {
  const oninput = (event) => onChange(event.target.value.trim().toLowerCase());
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
  return h("div.search", icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

/** A choice of one, of which the first is chosen at the start. */
export function segments(label, names, onChange) {
  const buttons = names.map((name, index) =>
    h("button", { type: "button", "aria-pressed": String(!index), onclick: () => choose(index) }, name),
  );
  function choose(chosen) {
    for (const each of buttons) each.ariaPressed = String(each === buttons[chosen]);
    onChange(names[chosen]);
  }
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

/** Pairs of a name and a value. A pair with no value is left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== "");
  return h(
    "dl.facts",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}
