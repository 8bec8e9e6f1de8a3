// A terminal on the page. Its lines are ordinary text, so selecting, copying and finding are the browser's own.

import { fill, h } from "../core/dom.js";
import { Emulator } from "./emulator.js";
import { encodeKey, encodePaste } from "./keys.js";
import { MAX_SCROLLBACK } from "./screen.js";
import { PLAIN, cssOf } from "./styles.js";

const REST_FACTOR = 5;
const MAX_REST_MS = 1000;
const RULER = "0".repeat(100);

export class Terminal {
  onInput() {}
  onAnswer() {}
  onResize() {}
  #emulator = new Emulator(80, 24);
  #decoder = new TextDecoder();
  #drawn = new WeakMap();
  #timer = 0;
  #restsUntil = 0;
  #scrollback = h("div.scrollback");
  #rows = h("div");
  #cursor = h("div.cursor");
  #ruler = h("div.ruler", { "aria-hidden": "true" }, RULER);
  // A text area, since only that gets composed characters, pastes and a phone's keyboard.
  #input = h("textarea", {
    "aria-label": "Terminal input",
    autocapitalize: "off",
    autocorrect: "off",
    spellcheck: "false",
  });

  constructor(signal) {
    const screen = h("div.screen", this.#rows, this.#cursor, this.#input);
    this.element = h(
      "div.terminal",
      { tabindex: -1, role: "group", "aria-label": "Terminal" },
      this.#ruler,
      this.#scrollback,
      screen,
    );
    this.#emulator.onAnswer = (text) => this.onAnswer(text);
    this.#emulator.onClearScrollback = () => fill(this.#scrollback);
    this.#listen();
    const observer = new ResizeObserver(() => this.fit());
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  get size() {
    const { cols, rows } = this.#emulator.screen;
    return { cols, rows };
  }

  focus() {
    this.#input.focus({ preventScroll: true });
  }

  write(data) {
    this.#emulator.write(this.#decoder.decode(data, { stream: true }));
    if (this.#timer) return;
    this.#timer = setTimeout(() => {
      const began = performance.now();
      this.#timer = 0;
      this.#draw();
      // In a flood, drawing every screenful would take the time that catching up needs.
      this.#restsUntil = performance.now() + Math.min(REST_FACTOR * (performance.now() - began), MAX_REST_MS);
    }, this.#restsUntil - performance.now());
  }

  fit() {
    const { width, height } = this.#ruler.getBoundingClientRect();
    if (!width) return;
    const cols = Math.max(Math.floor(this.#rows.clientWidth / (width / RULER.length)), 2);
    const padding = 2 * parseFloat(getComputedStyle(this.element).paddingTop);
    const rows = Math.max(Math.floor((this.element.clientHeight - padding) / height), 2);
    if (cols === this.size.cols && rows === this.size.rows) return;
    this.#emulator.screen.resize(cols, rows);
    this.#draw();
    this.#scrollToEnd();
    this.onResize(this.size);
  }

  #listen() {
    const input = this.#input;
    const typeComposed = (event) => {
      if (event.isComposing) return;
      this.#type(input.value.replaceAll("\n", "\r"));
      input.value = "";
    };
    input.addEventListener("input", typeComposed);
    input.addEventListener("compositionend", typeComposed);
    this.element.addEventListener("keydown", (event) => this.#press(event));
    this.element.addEventListener("click", () => getSelection().isCollapsed && this.focus());
    this.element.addEventListener("paste", (event) => {
      event.preventDefault();
      this.#type(encodePaste(event.clipboardData.getData("text/plain"), this.#emulator.modes));
    });
  }

  #press(event) {
    event.stopPropagation();
    if (event.isComposing || ["Control", "Shift", "Alt", "Meta"].includes(event.key)) return;
    if (event.ctrlKey && event.key === ".")
      return this.element.parentElement.querySelector("button")?.focus();
    // The focus is off the text area only while something is selected, and then Ctrl-C copies.
    if (event.target !== this.#input && (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "c")
      return;
    this.focus();
    const keys = encodeKey(event, this.#emulator.modes);
    if (keys === null) return;
    event.preventDefault();
    this.#type(keys);
  }

  #type(text) {
    if (!text) return;
    this.#scrollToEnd();
    this.onInput(text);
  }

  #scrollToEnd() {
    this.element.scrollTop = this.element.scrollHeight;
  }

  #draw() {
    const { element } = this;
    const { screen, modes } = this.#emulator;
    const wasAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 8;
    this.#scrollback.append(
      ...screen.scrolledOff
        .splice(0)
        .slice(-MAX_SCROLLBACK)
        .map((line) => this.#row(line)),
    );
    for (let over = this.#scrollback.childElementCount - MAX_SCROLLBACK; over > 0; over--)
      this.#scrollback.firstChild.remove();
    this.#scrollback.hidden = screen.isAlternate;
    const rows = screen.lines.map((line) => this.#row(line));
    if (rows.length !== this.#rows.childElementCount || rows.some((row, y) => row !== this.#rows.children[y]))
      fill(this.#rows, rows);
    for (const { style } of [this.#cursor, this.#input])
      Object.assign(style, { left: `${screen.x}ch`, top: `${screen.y}lh` });
    this.#cursor.hidden = !modes.cursor;
    if (wasAtEnd) this.#scrollToEnd();
  }

  #row(line) {
    if (!this.#drawn.has(line)) this.#drawn.set(line, h("div.cells"));
    if (line.isDirty) fill(this.#drawn.get(line), spansOf(line));
    line.isDirty = false;
    return this.#drawn.get(line);
  }
}

/** A span for each run of one style. Any character past Latin gets a box, since its font may have another width. */
function spansOf({ chars, styles }) {
  const end = chars.findLastIndex((char, x) => char !== " " || styles[x] !== PLAIN) + 1;
  const runs = [];
  for (let x = 0; x < end; x++) {
    const [char, style, last] = [chars[x], styles[x], runs.at(-1)];
    const box = char > "\xff" || char.length > 1 ? (chars[x + 1] === "" ? "double" : "single") : null;
    if (!char) continue;
    if (!box && last && !last.box && last.style === style) last.text += char;
    else runs.push({ text: char, style, box });
  }
  return runs.map(({ text, style, box }) =>
    box || style !== PLAIN ? h("span", { class: box, style: cssOf(style) }, text) : text,
  );
}
