// What each control character and escape sequence does: the part of xterm that shells, pagers and editors use.

import { Parser } from "./parser.js";
import { Screen } from "./screen.js";
import { PLAIN, restyled } from "./styles.js";

const TAB_WIDTH = 8;
const LINE_DRAWING = "◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·"; // For ` to ~.

export class Emulator {
  onAnswer() {}
  onClearScrollback() {}
  #parser = new Parser(this);
  #saved;
  #charsets;
  #lastChar = " ";

  constructor(cols, rows) {
    this.screen = new Screen(cols, rows);
    this.#reset();
  }

  write(text) {
    this.#parser.feed(text);
  }

  print(char) {
    const isDrawing = this.#charsets[this.#charsets.chosen] === "0";
    this.#lastChar = (isDrawing && LINE_DRAWING[char.codePointAt(0) - 0x60]) || char;
    this.screen.print(this.#lastChar);
  }

  control(char) {
    const { screen } = this;
    if (char === "\r") screen.moveTo(0, screen.y);
    else if ("\n\v\f".includes(char)) screen.lineFeed();
    else if (char === "\b") screen.moveTo(screen.x - 1, screen.y);
    else if (char === "\t") this.#tab(1);
    else if (char === "\x0e" || char === "\x0f") this.#charsets.chosen = char === "\x0e" ? ")" : "(";
  }

  escape(name) {
    const { screen } = this;
    if (name === "7") this.#save();
    else if (name === "8") this.#restore();
    else if (name === "D") screen.lineFeed();
    else if (name === "E") {
      screen.moveTo(0, screen.y);
      screen.lineFeed();
    } else if (name === "M") screen.reverseLineFeed();
    else if (name[0] === "(" || name[0] === ")") this.#charsets[name[0]] = name[1];
    else if (name === "c") {
      this.screen = new Screen(screen.cols, screen.rows);
      this.#reset();
    }
  }

  command(name, parameters) {
    const { screen } = this;
    const { x, y, cols, rows } = screen;
    const [first, second = 0] = parameters.map((group) => group[0]);
    const count = first || 1;
    const origin = this.modes.origin ? screen.top : 0;
    switch (name) {
      case "m":
        return this.#restyle(parameters);
      case "A":
        return screen.moveDown(-count);
      case "B":
      case "e":
        return screen.moveDown(count);
      case "C":
      case "a":
        return screen.moveTo(x + count, y);
      case "D":
        return screen.moveTo(x - count, y);
      case "E":
        return screen.moveTo(0, y + count);
      case "F":
        return screen.moveTo(0, y - count);
      case "G":
      case "`":
        return screen.moveTo(count - 1, y);
      case "d":
        return screen.moveTo(x, origin + count - 1);
      case "H":
      case "f":
        return screen.moveTo((second || 1) - 1, origin + count - 1);
      case "I":
        return this.#tab(count);
      case "Z":
        return screen.moveTo((Math.ceil(x / TAB_WIDTH) - count) * TAB_WIDTH, y);
      case "J":
        return this.#eraseDisplay(first);
      case "K":
        return screen.eraseCells(first ? 0 : x, first === 1 ? x + 1 : cols);
      case "X":
        return screen.eraseCells(x, Math.min(x + count, cols));
      case "@":
        return screen.insertCells(count);
      case "P":
        return screen.deleteCells(count);
      case "L":
        return this.#shiftLines(count);
      case "M":
        return this.#shiftLines(-count);
      case "S":
        return screen.scrollUp(count);
      case "T":
        return screen.insertLines(screen.top, count);
      case "b":
        return this.#repeat(Math.min(count, cols));
      case "r":
        return this.#setMargins(count - 1, Math.min(second || rows, rows) - 1);
      case "s":
        return this.#save();
      case "u":
        return this.#restore();
      case "h":
      case "l":
        return this.#setInserting(first, name === "h");
      case "?h":
      case "?l":
        return this.#setModes(parameters.flat(), name === "?h");
      case "!p":
        return this.#reset();
      case "c":
        return this.onAnswer("\x1b[?1;2c");
      case "n":
        return first === 6 && this.onAnswer(`\x1b[${y - origin + 1};${x + 1}R`);
    }
  }

  #restyle(parameters) {
    this.screen.style = restyled(this.screen.style, parameters);
  }

  #repeat(count) {
    for (let done = 0; done < count; done++) this.screen.print(this.#lastChar);
  }

  /** Moves the lines from the cursor's to the bottom margin down, or with a negative count up. */
  #shiftLines(count) {
    const { screen } = this;
    if (screen.y < screen.top || screen.y > screen.bottom) return;
    if (count > 0) screen.insertLines(screen.y, count);
    else screen.deleteLines(screen.y, -count);
    screen.moveTo(0, screen.y);
  }

  #tab(count) {
    this.screen.moveTo((Math.floor(this.screen.x / TAB_WIDTH) + count) * TAB_WIDTH, this.screen.y);
  }

  #eraseDisplay(part) {
    const { screen } = this;
    if (part === 3) {
      screen.scrolledOff = [];
      return this.onClearScrollback();
    }
    this.command("K", [[part]]);
    if (part !== 0) screen.eraseLines(0, screen.y);
    if (part !== 1) screen.eraseLines(screen.y + 1, screen.rows);
  }

  #setMargins(top, bottom) {
    if (top >= bottom) return;
    Object.assign(this.screen, { top, bottom });
    this.command("H", [[1]]);
  }

  #setInserting(mode, isOn) {
    if (mode === 4) this.screen.inserts = isOn;
  }

  #setModes(modes, isOn) {
    for (const mode of modes) {
      const name = { 1: "applicationKeys", 6: "origin", 25: "cursor", 2004: "bracketedPaste" }[mode];
      if (name) this.modes[name] = isOn;
      if (mode === 6) this.command("H", [[1]]);
      else if (mode === 7) this.screen.wraps = isOn;
      else if ([47, 1047, 1049].includes(mode)) this.screen.useAlternate(isOn);
    }
  }

  #save() {
    const { x, y, style } = this.screen;
    this.#saved = { x, y, style, charsets: { ...this.#charsets } };
  }

  #restore() {
    const { x, y, style, charsets } = this.#saved;
    this.screen.moveTo(x, y);
    this.screen.style = style;
    this.#charsets = { ...charsets };
  }

  #reset() {
    Object.assign(this.screen, {
      style: PLAIN,
      wraps: true,
      inserts: false,
      top: 0,
      bottom: this.screen.rows - 1,
    });
    this.modes = { cursor: true };
    this.#charsets = { chosen: "(" };
    this.#saved = { x: 0, y: 0, style: PLAIN, charsets: { chosen: "(" } };
  }
}
