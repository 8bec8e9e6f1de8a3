// A held call, with all that would run, and the buttons that decide on it.

import { can, get, post, sessionPath } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { actorName, counted } from "../core/format.js";
import { refreshPending } from "../core/pending.js";
import { moment } from "../core/time.js";
import { badge, button, notice } from "./controls.js";
import { linesOf, literal } from "./text.js";

const TONES = { approved: "good", refused: "bad" };
const LINES_IN_SIGHT = 12;

export const approvalPath = (sessionId, id) => `${sessionPath(sessionId)}/approvals/${id}`;

export const withheldNotice = () =>
  notice("info", "A key sees only the contents of calls that it could have made itself.");

export function approvalCard(me, approval, title = null) {
  const path = approvalPath(approval.session_id, approval.id);
  const deadline = h("span.muted.deadline", "Expires ", moment(approval.expires_at));
  const given = Object.entries(approval.arguments).filter(([, value]) => value != null);
  const footer = h("footer");
  const element = h(
    "article.approval",
    { "aria-label": `Held call of ${approval.tool}`, tabindex: -1, "data-row": Boolean(title) },
    h("header", title, h("p.reason", literal(approval.reason)), deadline),
    approval.withheld && withheldNotice(),
    given.filter((pair) => !isFlag(pair)).map(argument),
    given.some(isFlag) &&
      h(
        "p.flags.muted",
        given.filter(isFlag).map((pair) => h("code", literal(pair.join(": ")))),
      ),
    approval.arguments_cut &&
      notice("warn", "An argument is too long to show whole. More would run than is here."),
    footer,
  );

  function show(latest) {
    const isPending = latest.state === "pending";
    if (footer.contains(document.activeElement)) element.focus();
    element.dataset.state = latest.state;
    deadline.hidden = !isPending;
    fill(footer, isPending ? choices() : outcome(latest));
  }

  function choices() {
    if (!can(me, "approve")) return h("p.muted", "Deciding takes a key with the approve right.");
    if (approval.asked_by.key_id === me.id)
      return h("p.muted", "This key made the call, so another key must decide.");
    const note = h("input", {
      placeholder: "Note (the model reads it if you refuse)",
      "aria-label": "Note",
      maxlength: 2000,
    });
    const decide = (verb) => async () => {
      try {
        show(await post(`${path}/${verb}`, { note: note.value.trim() || null }));
      } finally {
        refreshPending();
      }
    };
    return [
      note,
      button("Refuse", decide("refuse")),
      button("Approve", decide("approve"), { tone: "primary" }),
    ];
  }

  /** For a call that no longer waits: finds out what became of it. */
  async function settle() {
    if (element.dataset.state === "pending") show(await get(path).catch(() => ({ state: "settled" })));
  }

  show(approval);
  return { element, settle };
}

const isFlag = ([, value]) => typeof value === "boolean" || typeof value === "number";

/** Nothing is folded away here: the harm could be on the last line. */
function argument([name, value]) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const lines = linesOf(text).length;
  const size =
    (lines > LINES_IN_SIGHT || text.length > 1000) &&
    `${counted(lines, "line")}, ${counted(text.length, "character")}`;
  return h(
    "div.argument",
    h("div.label", literal(name), size && badge(size, "warn")),
    h("div.block", h("pre", literal(text))),
  );
}

export function outcome({ state, decided_by: actor, note }) {
  return h(
    "p.outcome",
    badge(state, TONES[state]),
    actor && h("span.muted", `by ${actorName(actor)}`),
    note && h("q", note),
  );
}
