// The look of a cell: how "select graphic rendition" changes it, and what that is in CSS.

export const PLAIN = Object.freeze({});

const FLAGS = { 1: "bold", 2: "faint", 3: "italic", 4: "underline", 7: "inverse", 8: "hidden", 9: "struck" };
const CUBE = [0, 95, 135, 175, 215, 255];

/** A new style: cells share theirs, so none is ever changed. */
export function restyled(old, parameters) {
  let style = { ...old };
  for (let at = 0; at < parameters.length; at++) {
    const [code, ...more] = parameters[at];
    const side = (code >= 40 && code < 50) || code >= 100 ? "back" : "fore";
    if (code === 0) style = {};
    else if (FLAGS[code]) style[FLAGS[code]] = more[0] !== 0;
    else if (code === 22) style.bold = style.faint = false;
    else if (FLAGS[code - 20] && code > 22) style[FLAGS[code - 20]] = false;
    else if (code === 39 || code === 49) style[side] = null;
    else if (code === 38 || code === 48 || code === 58) {
      // Its values follow after colons, or as parameters of their own.
      const count = more.length ? 0 : parameters[at + 1]?.[0] === 2 ? 4 : 2;
      const [kind, ...values] = count ? parameters.slice(at + 1, at + 1 + count).flat() : more;
      at += count;
      if (code !== 58) style[side] = kind === 2 ? rgb(values.slice(-3)) : indexed(values[0] ?? 0);
    } else if (code % 10 < 8 && [3, 4, 9, 10].includes(Math.floor(code / 10)))
      style[side] = indexed((code % 10) + (code >= 90 ? 8 : 0));
  }
  return Object.values(style).some(Boolean) ? style : PLAIN;
}

export function cssOf({ fore, back, bold, faint, italic, underline, inverse, hidden, struck }) {
  if (inverse) [fore, back] = [back ?? "var(--terminal)", fore ?? "var(--terminal-text)"];
  return {
    color: hidden ? "transparent" : (fore ?? ""),
    backgroundColor: back ?? "",
    fontWeight: bold ? "bold" : "",
    fontStyle: italic ? "italic" : "",
    opacity: faint ? "0.65" : "",
    textDecoration: [underline && "underline", struck && "line-through"].filter(Boolean).join(" "),
  };
}

function indexed(index) {
  if (index < 16) return `var(--ansi-${index})`;
  if (index >= 232) return rgb(Array(3).fill(8 + (index - 232) * 10));
  return rgb([36, 6, 1].map((step) => CUBE[Math.floor((index - 16) / step) % 6]));
}

const rgb = (values) => `rgb(${values.map((value) => Math.min(value, 255)).join(" ")})`;
