// Text from a sandbox or a model: output, commands, names and diffs.

import { h } from "../core/dom.js";
import { counted } from "../core/format.js";

// Control characters, and those that reorder or hide their neighbours. With them a command could read as
// another than the one that would run.
const DECEPTIVE =
  /([\0-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}])/u;
const MAX_MARKS = 500;
const FOLDED_LINES = 12;
const FOLDED_CHARS = 4000;
const LINES_AT_ONCE = 2000;
const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;

const spell = (part) => `U+${part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

/** The text, with each deceptive character spelled out. */
export function literal(text) {
  const parts = String(text).split(DECEPTIVE);
  if (parts.length > 2 * MAX_MARKS)
    return parts.map((part, index) => (index % 2 ? `‹${spell(part)}›` : part)).join("");
  return parts.map((part, index) => (index % 2 ? h("span.unseen", spell(part)) : part));
}

/** For a path, where a line break or a tab would look like a space. */
export const literalName = (name) =>
  String(name)
    .split(/([\t\n])/)
    .map((part, index) => (index % 2 ? h("span.unseen", spell(part)) : literal(part)));

export const linesOf = (text) => text.replace(/\r?\n$/, "").split(/\r?\n/);

/** Output, folded if it is long. Of a command's output it is the end that matters. */
export function textBlock(text, { end = false } = {}) {
  const lines = linesOf(text);
  const whole = lines.join("\n");
  const part = end
    ? lines.slice(-FOLDED_LINES).join("\n").slice(-FOLDED_CHARS)
    : lines.slice(0, FOLDED_LINES).join("\n").slice(0, FOLDED_CHARS);
  const pre = h("pre", literal(part));
  if (part === whole) return h("div.block", pre);
  const label = lines.length > FOLDED_LINES ? `Show all ${counted(lines.length, "line")}` : "Show all";
  const unfold = h("button.unfold", { type: "button", onclick }, label);
  function onclick() {
    pre.replaceWith(h("pre", literal(whole)));
    unfold.remove();
  }
  return h("div.block", end ? [unfold, pre] : [pre, unfold]);
}

export function sourceBlock(text) {
  return rowsBlock(
    linesOf(text).map((line, index) => ({ kind: "plain", numbers: [index + 1], text: line })),
    LINES_AT_ONCE,
  );
}

export function diffBlock(patch, firstLines = 2 * FOLDED_LINES) {
  return rowsBlock(diffRows(linesOf(patch)), firstLines);
}

/** Inside a hunk its counts tell a removed "-- x" from a file's header. A model's patch may have no counts. */
function diffRows(lines) {
  let [before, after, leftBefore, leftAfter] = [0, 0, 0, 0];
  return lines.map((text) => {
    const hunk = HUNK.exec(text);
    if (hunk) [before, leftBefore, after, leftAfter] = hunk.slice(1).map((part) => Number(part ?? 1));
    if (text.startsWith("@@")) return { kind: "hunk", numbers: ["", ""], text };
    const isCounted = leftBefore > 0 || leftAfter > 0;
    const isHeader = /^(diff |\*\*\* )/.test(text) || (!isCounted && /^(---|\+\+\+) /.test(text));
    const kind = isHeader
      ? "header"
      : ({ "+": "added", "-": "removed", " ": "plain" }[text[0] ?? " "] ?? "note");
    const numbers = ["", ""];
    if (isCounted && (kind === "plain" || kind === "removed"))
      [numbers[0], leftBefore] = [before++, leftBefore - 1];
    if (isCounted && (kind === "plain" || kind === "added"))
      [numbers[1], leftAfter] = [after++, leftAfter - 1];
    return { kind, numbers, text };
  });
}

function rowsBlock(rows, first) {
  const list = h("div.rows");
  const unfold = h("button.unfold", { type: "button", onclick: () => extend(LINES_AT_ONCE) });
  function extend(count) {
    const from = list.childElementCount;
    for (const { kind, numbers, text } of rows.slice(from, from + count)) {
      const gutter = numbers.map((value) => h("span.gutter", { "data-number": value }));
      list.append(h(`div.row.${kind}`, gutter, h("span.line", literal(text))));
    }
    const left = rows.length - list.childElementCount;
    unfold.textContent = `Show ${counted(Math.min(left, LINES_AT_ONCE), "more line")}`;
    unfold.hidden = !left;
  }
  extend(first);
  return h("div.block", list, unfold);
}
