// What a terminal sends for a key, and for pasted text.

const CURSOR = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
const FIRST_FUNCTIONS = { F1: "P", F2: "Q", F3: "R", F4: "S" };
const NUMBERED = {
  Insert: 2,
  Delete: 3,
  PageUp: 5,
  PageDown: 6,
  F5: 15,
  F6: 17,
  F7: 18,
  F8: 19,
  F9: 20,
  F10: 21,
  F11: 23,
  F12: 24,
};
const SIMPLE = { Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b" };

/** Null for a key that is the browser's, or that comes as text through an input event. */
export function encodeKey({ key, shiftKey, altKey, ctrlKey, metaKey }, { applicationKeys }) {
  if (metaKey || (shiftKey && key === "Insert")) return null;
  const modifier = 1 + shiftKey + 2 * altKey + 4 * ctrlKey;
  const letter = CURSOR[key] ?? FIRST_FUNCTIONS[key];
  if (letter && modifier > 1) return `\x1b[1;${modifier}${letter}`;
  if (letter) return `\x1b${applicationKeys || FIRST_FUNCTIONS[key] ? "O" : "["}${letter}`;
  if (NUMBERED[key]) return `\x1b[${NUMBERED[key]}${modifier > 1 ? `;${modifier}` : ""}~`;
  if (key === "Tab" && shiftKey) return "\x1b[Z";
  if (SIMPLE[key]) return (altKey ? "\x1b" : "") + SIMPLE[key];
  // Ctrl with Alt is AltGr, which types. Ctrl with Shift and a letter is left for copy and paste.
  if (key.length !== 1 || ctrlKey === altKey || (ctrlKey && shiftKey && /[a-z]/i.test(key))) return null;
  if (altKey) return /[a-z0-9.]/i.test(key) ? `\x1b${key}` : null;
  if (key === "/") return "\x1f";
  return /[ @-_a-z]/.test(key) ? String.fromCharCode(key.charCodeAt(0) & 0x1f) : null;
}

/** With no escape in it, pasted text can't close its own bracket and go on as keys. */
export function encodePaste(text, { bracketedPaste }) {
  const keys = text.replaceAll(/\r?\n/g, "\r").replaceAll("\x1b", "");
  return bracketedPaste ? `\x1b[200~${keys}\x1b[201~` : keys;
}
