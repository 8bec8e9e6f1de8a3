// Keyboard shortcuts. None of them changes anything: they only move about.

import { h } from "../core/dom.js";
import { facts } from "./controls.js";
import { dialog } from "./dialogs.js";

export function listenForShortcuts(sections, signal) {
  let previous = null;
  function onKey(event) {
    const isTyping = event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const section = previous === "g" && sections.find(({ name }) => name[0] === event.key);
    previous = event.key;
    if (section) location.hash = `#/${section.name}`;
    else if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
    else if (event.key === "/") document.querySelector("main input[type=search]")?.focus();
    else if (event.key === "?") showShortcuts(sections);
    else if (/^[1-9]$/.test(event.key)) document.querySelectorAll(".tabs a")[event.key - 1]?.click();
    else return;
    event.preventDefault();
  }
  addEventListener("keydown", onKey, { signal });
}

function step(by) {
  const rows = [...document.querySelectorAll("main [data-row]")].filter((row) => row.offsetParent);
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  (at < 0 ? rows.at(by > 0 ? 0 : -1) : rows[at + by])?.focus();
}

export function showShortcuts(sections) {
  const keys = (...names) => names.map((name) => h("kbd", name));
  const content = facts([
    ...sections.map(({ name, title }) => [title, keys("g", name[0])]),
    ["Next and previous row", keys("j", "k")],
    ["Open the row", keys("Enter")],
    ["A session's tabs", [keys("1"), "to ", keys("5")]],
    ["Filter", keys("/")],
    ["Leave the terminal", keys("Ctrl", ".")],
    ["This list", keys("?")],
  ]);
  dialog({ title: "Keyboard shortcuts", content });
}
