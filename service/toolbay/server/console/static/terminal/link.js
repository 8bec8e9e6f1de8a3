// Joins a terminal on the page to one in a sandbox, and after a break rejoins it where it left off.

import { credentials, get, urlOf } from "../core/api.js";
import { backOffMs, pause } from "../core/polling.js";

const FRAME_BYTES = 64 * 1024;
const REPLAY_MS = 500;
const MAX_REFUSALS = 3;

export class Link {
  onState() {}
  #path;
  #terminal;
  #signal;
  #socket = null;
  #offset = 0;
  #failures = 0;
  #refusals = 0;
  #answersFrom = 0;
  #isReady = false;
  #hasEnded = false;

  constructor(sessionPath, id, terminal, signal) {
    this.id = id;
    [this.#path, this.#terminal, this.#signal] = [sessionPath, terminal, signal];
    terminal.onInput = (text) => this.#type(text);
    // Questions in replayed output were answered long ago. A second answer would land at the prompt.
    terminal.onAnswer = (text) => performance.now() >= this.#answersFrom && this.#type(text);
    terminal.onResize = (size) =>
      this.#isReady && this.#socket.send(JSON.stringify({ type: "resize", ...size }));
    signal.addEventListener("abort", () => this.#socket?.close());
  }

  connect() {
    if (this.#signal.aborted) return;
    if (!this.#failures) this.onState("connecting");
    const url = urlOf(`${this.#path}/terminal`, {
      ...this.#terminal.size,
      ...(this.id && { id: this.id, offset: this.#offset }),
    });
    url.protocol = url.protocol.replace("http", "ws");
    try {
      this.#socket = new WebSocket(url, ["toolbay", `toolbay.key.${credentials.key}`]);
    } catch {
      return this.#end(
        "A browser can't send this key's characters over a WebSocket. Sign in with a key that Toolbay made.",
      );
    }
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onmessage = ({ data }) =>
      typeof data === "string" ? this.#take(JSON.parse(data)) : this.#show(data);
    this.#socket.onclose = () => this.#recover();
  }

  #type(text) {
    const data = new TextEncoder().encode(text);
    for (let at = 0; this.#isReady && at < data.length; at += FRAME_BYTES)
      this.#socket.send(data.subarray(at, at + FRAME_BYTES));
  }

  #show(data) {
    this.#offset += data.byteLength;
    this.#terminal.write(data);
  }

  #take(message) {
    if (message.type === "ready") {
      if (this.id) this.#answersFrom = performance.now() + REPLAY_MS;
      [this.id, this.#offset, this.#isReady, this.#failures, this.#refusals] = [
        message.id,
        message.offset,
        true,
        0,
        0,
      ];
      this.#terminal.onResize(this.#terminal.size);
      this.onState("connected");
    } else if (message.type === "skip") this.#offset += message.size_bytes;
    else if (message.type === "exit")
      this.#end(
        message.signal ? `It ended on signal ${message.signal}.` : `It exited with ${message.exit_code}.`,
      );
    else if (message.type === "error" && !["invalid_request", "shutting_down"].includes(message.code))
      this.#end(message.detail);
  }

  /** A browser hides why a handshake was refused, so a plain request tells an outage from a refusal. */
  async #recover() {
    const wasReady = this.#isReady;
    this.#isReady = false;
    if (this.#hasEnded || this.#signal.aborted) return;
    this.onState("reconnecting", "The connection broke. The program runs on.");
    const error = await get(this.#path, { signal: this.#signal }).then(
      () => null,
      (error) => error,
    );
    if (error?.isPassing === false) return this.#end(error.message);
    if (!error && !wasReady && (!this.id || ++this.#refusals >= MAX_REFUSALS)) {
      return this.#end(
        this.id
          ? "This terminal is gone, or takes no more viewers."
          : "No terminal was opened. If a rule denied it, the timeline says why.",
      );
    }
    await pause(backOffMs(this.#failures++, error), this.#signal);
    this.connect();
  }

  #end(reason) {
    [this.#hasEnded, this.#isReady] = [true, false];
    this.onState("ended", reason);
  }
}
