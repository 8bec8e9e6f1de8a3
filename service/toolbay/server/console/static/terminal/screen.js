// The grid of cells, its cursor and its scrolling. It knows nothing of escape sequences or of the page.

import { PLAIN } from "./styles.js";

export const MAX_SCROLLBACK = 2000;

const MAX_CELL_CHARS = 16;
const JOINS = /[\p{Mn}\p{Me}\p{Cf}]/u;
const WIDE =
  /[\u1100-\u115f\u2e80-\u303e\u3041-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff01-\uff60\uffe0-\uffe6\u{20000}-\u{3fffd}\p{Emoji_Presentation}]/u;

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

/** A line is {chars, styles, isDirty}. The second cell of a wide character holds "". */
export class Screen {
  x = 0;
  y = 0;
  style = PLAIN;
  wraps = true;
  inserts = false;
  /** Lines that have left the top, until whoever draws them takes them. */
  scrolledOff = [];
  /** After the last column is written, the cursor stays on it until the next character. */
  #mustWrap = false;
  /** The usual lines and their cursor, while a full-screen program has lines of its own. */
  #usual = null;
  /** Lines that a flood pushed out unseen. Using them again spares the garbage collector. */
  #spare = [];

  constructor(cols, rows) {
    Object.assign(this, { cols, rows, top: 0, bottom: rows - 1 });
    this.lines = this.#blankLines(rows);
  }

  get isAlternate() {
    return this.#usual !== null;
  }

  print(char) {
    const width = char < "\u0300" ? 1 : JOINS.test(char) ? 0 : WIDE.test(char) ? 2 : 1;
    if (!width) return this.#join(char);
    if (this.#mustWrap || this.x + width > this.cols) {
      this.moveTo(this.wraps ? 0 : this.cols - width, this.y);
      if (this.wraps) this.lineFeed();
    }
    if (this.inserts) this.insertCells(width);
    const line = this.#cutAt(this.x, this.x + width);
    line.chars[this.x] = char;
    line.styles[this.x] = this.style;
    if (width === 2) [line.chars[this.x + 1], line.styles[this.x + 1]] = ["", this.style];
    this.#mustWrap = this.x + width === this.cols;
    this.x = Math.min(this.x + width, this.cols - 1);
  }

  moveTo(x, y) {
    this.x = clamp(x, 0, this.cols - 1);
    this.y = clamp(y, 0, this.rows - 1);
    this.#mustWrap = false;
  }

  /** Stops at the margin that it starts inside of. */
  moveDown(count) {
    const [least, most] = [
      this.y >= this.top ? this.top : 0,
      this.y <= this.bottom ? this.bottom : this.rows - 1,
    ];
    this.moveTo(this.x, clamp(this.y + count, least, most));
  }

  lineFeed() {
    if (this.y === this.bottom) this.scrollUp(1);
    this.moveDown(1);
  }

  reverseLineFeed() {
    if (this.y === this.top) this.insertLines(this.top, 1);
    this.moveDown(-1);
  }

  scrollUp(count) {
    const gone = this.deleteLines(this.top, count);
    if (this.top === 0 && !this.isAlternate) this.#keep(gone);
  }

  deleteLines(from, count) {
    const gone = this.lines.splice(from, Math.min(count, this.bottom + 1 - from));
    this.lines.splice(this.bottom + 1 - gone.length, 0, ...this.#blankLines(gone.length));
    return gone;
  }

  insertLines(from, count) {
    const moved = Math.min(count, this.bottom + 1 - from);
    this.lines.splice(this.bottom + 1 - moved, moved);
    this.lines.splice(from, 0, ...this.#blankLines(moved));
  }

  eraseLines(from, to) {
    this.lines.splice(from, to - from, ...this.#blankLines(to - from));
  }

  eraseCells(from, to) {
    const line = this.#cutAt(from, to);
    line.chars.fill(" ", from, to);
    line.styles.fill(this.#erased(), from, to);
  }

  insertCells(count) {
    const moved = Math.min(count, this.cols - this.x);
    this.#cutAt(this.x, this.cols - moved);
    this.#shift(this.x + moved, this.x);
    this.eraseCells(this.x, this.x + moved);
  }

  deleteCells(count) {
    const moved = Math.min(count, this.cols - this.x);
    const { chars } = this.#cutAt(this.x, this.x + moved);
    this.#shift(this.x, this.x + moved);
    chars.fill(" ", this.cols - moved);
    this.eraseCells(this.cols - moved, this.cols);
  }

  useAlternate(isOn) {
    if (isOn === this.isAlternate) return;
    if (isOn)
      [this.#usual, this.lines] = [{ lines: this.lines, x: this.x, y: this.y }, this.#blankLines(this.rows)];
    else {
      this.lines = this.#usual.lines;
      this.moveTo(this.#usual.x, this.#usual.y);
      this.#usual = null;
    }
  }

  /** Lines are cut, not wrapped anew. Programs draw again when they hear of the new size. */
  resize(cols, rows) {
    Object.assign(this, { cols, rows, top: 0, bottom: rows - 1 });
    for (const buffer of this.#usual ? [this.#usual, this] : [this]) {
      const gone = buffer.lines.splice(0, Math.max(buffer.y + 1 - rows, 0));
      if (buffer === (this.#usual ?? this)) this.#keep(gone);
      buffer.y -= gone.length;
      buffer.lines = Array.from({ length: rows }, (_, y) => ({
        chars: Array.from({ length: cols }, (_, x) => buffer.lines[y]?.chars[x] ?? " "),
        styles: Array.from({ length: cols }, (_, x) => buffer.lines[y]?.styles[x] ?? PLAIN),
        isDirty: true,
      }));
    }
    this.moveTo(this.x, this.y);
  }

  #keep(lines) {
    this.scrolledOff.push(...lines);
    if (this.scrolledOff.length > 2 * MAX_SCROLLBACK) {
      this.#spare = this.scrolledOff.splice(0, MAX_SCROLLBACK);
    }
  }

  #join(char) {
    const line = this.lines[this.y];
    let x = this.#mustWrap ? this.x : this.x - 1;
    if (line.chars[x] === "") x--;
    if (line.chars[x]?.length < MAX_CELL_CHARS) line.chars[x] += char;
    line.isDirty = true;
  }

  /** The cursor's line, about to change between two columns. A wide character across either is lost. */
  #cutAt(from, to) {
    const line = this.lines[this.y];
    if (from > 0 && line.chars[from] === "") line.chars.fill(" ", from - 1, from + 1);
    if (to > 0 && line.chars[to] === "") line.chars.fill(" ", to - 1, to + 1);
    line.isDirty = true;
    return line;
  }

  #shift(to, from) {
    this.lines[this.y].chars.copyWithin(to, from);
    this.lines[this.y].styles.copyWithin(to, from);
  }

  /** Erasing paints with the current background. */
  #erased() {
    return this.style.back ? { back: this.style.back } : PLAIN;
  }

  #blankLines(count) {
    const lines = [];
    while (lines.length < count) {
      const line = this.#spare.pop() ?? { chars: [], styles: [] };
      line.chars.length = line.styles.length = this.cols;
      line.chars.fill(" ");
      line.styles.fill(this.#erased());
      line.isDirty = true;
      lines.push(line);
    }
    return lines;
  }
}
