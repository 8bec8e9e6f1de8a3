// Splits a terminal's output into text, control characters and escape sequences. It may be fed in any pieces.

const MAX_SEQUENCE_CHARS = 256;
const [BEL, CAN, SUB, ESC] = ["\x07", "\x18", "\x1a", "\x1b"];

export class Parser {
  #target;
  #state = "text";
  #sequence = "";

  /** The target has print(char), control(char), escape(name) and command(name, parameters). */
  constructor(target) {
    this.#target = target;
  }

  feed(text) {
    for (const char of text) {
      if (char === ESC) [this.#state, this.#sequence] = ["escape", ""];
      else if (char === CAN || char === SUB) this.#state = "text";
      // Titles, links and the clipboard are set by strings. A sandbox gets none of them, so strings are dropped.
      else if (this.#state === "string") this.#state = char === BEL ? "text" : "string";
      else if (char < " ") this.#target.control(char);
      else if (char >= "\x7f" && char <= "\x9f") continue;
      else if (this.#state === "text") this.#target.print(char);
      else if (this.#state === "escape") this.#escape(char);
      else this.#command(char);
    }
  }

  #escape(char) {
    if (char < "0") return this.#collect(char);
    if (!this.#sequence && char === "[") this.#state = "command";
    else if (!this.#sequence && "]PX^_".includes(char)) this.#state = "string";
    else {
      this.#state = "text";
      this.#target.escape(this.#sequence + char);
    }
  }

  /** `ESC [ ? 1 ; 2:3 h` has the name "?h" and the parameters [[1], [2, 3]]. */
  #command(char) {
    if (char < "@") return this.#collect(char);
    this.#state = "text";
    const parts = /^([<=>?]?)([\d;:]*)([ -/]*)$/.exec(this.#sequence);
    if (!parts || this.#sequence.length >= MAX_SEQUENCE_CHARS) return;
    const parameters = parts[2].split(";").map((group) => group.split(":").map(Number));
    this.#target.command(parts[1] + parts[3] + char, parameters);
  }

  #collect(char) {
    if (this.#sequence.length < MAX_SEQUENCE_CHARS) this.#sequence += char;
  }
}
