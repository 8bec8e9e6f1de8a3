// Folds a journal's events into the entries of a timeline: one for each call, and one for anything else.

export const MAX_ENTRIES = 400;
const MAX_CHARS = 16 * 1024 * 1024;
const RUN_A_COMMAND = ["bash", "exec.run"];
const ENDS_CALLS = ["session.stopped", "session.restarted", "session.lost", "session.deleted"];

/** Holds only the latest entries, within a number and a size. */
export class Entries {
  all = new Map();
  #changed = new Set();
  #chars = 0;

  add(event) {
    const isOfCall = event.call_id && /^(call|approval)\./.test(event.type) && event.type !== "call.input";
    const key = isOfCall ? event.call_id : event.seq;
    if (!this.all.has(key)) {
      const { seq, time, actor, tool } = event;
      this.all.set(key, {
        key,
        seq,
        time,
        actor,
        chars: 0,
        ...(isOfCall ? { tool, state: "running" } : { event }),
      });
    }
    const entry = this.all.get(key);
    if (isOfCall) Object.assign(entry, progress(event), { withheld: event.withheld });
    entry.chars += event.chars;
    this.#chars += event.chars;
    this.#changed.add(entry);
    // A call whose sandbox died has no last event.
    if (ENDS_CALLS.includes(event.type)) this.closeOpenCalls("interrupted", ["running"]);
    while (this.all.size > MAX_ENTRIES || (this.#chars > MAX_CHARS && this.all.size > 1))
      this.#drop(this.first);
  }

  get first() {
    return this.all.values().next().value;
  }

  /** Those that are new or different since the last time. */
  takeChanged() {
    const changed = this.#changed;
    this.#changed = new Set();
    return changed;
  }

  closeOpenCalls(state, open = ["running", "held"]) {
    for (const entry of this.all.values()) {
      if (open.includes(entry.state)) this.#changed.add(Object.assign(entry, { state }));
    }
  }

  #drop(entry) {
    this.all.delete(entry.key);
    this.#changed.delete(entry);
    this.#chars -= entry.chars;
  }
}

function progress({ type, tool, data, actor }) {
  switch (type) {
    case "call.rewritten":
      return { original: data.arguments };
    case "approval.requested":
      return { state: "held", arguments: data.arguments, approvalId: data.approval_id };
    case "approval.decided":
      return {
        state: data.state === "approved" ? "running" : "denied",
        decision: { ...data, decided_by: actor },
      };
    case "call.denied":
      return { state: "denied", arguments: data.arguments, error: data.error };
    case "call.started":
      return { state: "running", arguments: data.arguments };
    case "call.finished":
      return { state: stateOf(tool, data), result: data, error: data.error };
    default:
      return {};
  }
}

function stateOf(tool, { ok, error, data }) {
  if (error?.code === "cancelled") return "cancelled";
  if (/denied$/.test(error?.code)) return "denied";
  const exitedBadly = RUN_A_COMMAND.includes(tool) && (data?.exit_code || data?.signal);
  return ok && !exitedBadly ? "done" : "failed";
}
