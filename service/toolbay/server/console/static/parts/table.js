// A table that can be shown again and again without losing the focus, and that draws a long list in steps.

import { h, refill } from "../core/dom.js";
import { number } from "../core/format.js";
import { button } from "./controls.js";

const STEP = 100;

/** A column is {title, cell(item), kind}. The kinds are classes: `wide`, `number`, `minor` and `actions`. */
export function table(label, columns, keyOf) {
  const head = h(
    "tr",
    columns.map(({ title, kind }) => h("th", { class: kind, scope: "col" }, h("span", title))),
  );
  const body = h("tbody");
  const more = h("div.more");
  const element = h("div.table", h("table", { "aria-label": label }, h("thead", head), body), more);
  let rows = new Map();
  let all = [];
  let limit = STEP;

  function show(items) {
    all = items;
    const old = rows;
    rows = new Map(items.slice(0, limit).map((item) => [keyOf(item), draw(item, old.get(keyOf(item)))]));
    for (const [key, row] of old) if (!rows.has(key)) row.remove();
    [...rows.values()].forEach((row, index) => {
      if (body.children[index] !== row) body.insertBefore(row, body.children[index] ?? null);
    });
    const left = items.length - rows.size;
    refill(more, left > 0 && button(`Show ${number(Math.min(left, STEP))} more of ${number(left)}`, extend));
    return element;
  }

  function extend() {
    limit += STEP;
    show(all);
  }

  function draw(
    item,
    row = h(
      "tr",
      columns.map(({ kind }) => h("td", { class: kind })),
    ),
  ) {
    for (const [index, { cell }] of columns.entries()) refill(row.children[index], cell(item));
    return row;
  }

  return { element, show, rowOf: (key) => rows.get(key) };
}
