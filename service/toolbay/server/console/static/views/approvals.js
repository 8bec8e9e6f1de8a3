// The held calls of all the tenant's sessions.

import { get, sessionPath } from "../core/api.js";
import { h, refill } from "../core/dom.js";
import { actorName, sessionName, shortId } from "../core/format.js";
import { onPending } from "../core/pending.js";
import { sessionLink } from "../core/router.js";
import { approvalCard } from "../parts/approval.js";
import { heading } from "../parts/controls.js";
import { empty, loading } from "../parts/states.js";

const MAX_CARDS = 50;

export function approvalsView({ me, signal }) {
  const list = h("div.stack");
  const rest = h("div", loading());
  const cards = new Map();

  // A decided call keeps its place, or the next one's button would slide under a pointer that is about to click.
  function show(approvals) {
    const waiting = new Set(approvals.map(({ id }) => id));
    const fresh = approvals.filter(({ id }) => !cards.has(id));
    for (const [id, card] of cards) {
      if (waiting.has(id)) continue;
      card.settle();
      if (cards.size + fresh.length > MAX_CARDS) {
        card.element.remove();
        cards.delete(id);
      }
    }
    const left = fresh.splice(MAX_CARDS - cards.size).length;
    for (const approval of fresh) {
      cards.set(approval.id, approvalCard(me, approval, title(approval, signal)));
      list.append(cards.get(approval.id).element);
    }
    refill(
      rest,
      !cards.size && nothingWaits(),
      left > 0 && h("p.more.muted", `${left} more are waiting behind these.`),
    );
  }

  onPending(show, signal);
  return h(
    "div.page",
    heading("Approvals", "Calls that a rule holds until someone decides. Oldest first."),
    list,
    rest,
  );
}

function title({ session_id: id, tool, asked_by: actor }, signal) {
  const link = h("a", { href: sessionLink(id) }, shortId(id));
  get(sessionPath(id), { signal }).then(
    (session) => (link.textContent = sessionName(session)),
    () => {},
  );
  return h(
    "h2",
    h("code.tool", tool),
    h("span.muted", " in "),
    link,
    h("span.muted", ` by ${actorName(actor)}`),
  );
}

function nothingWaits() {
  const rule = '{"policy": {"rules": [{"command": "git push *", "decision": "ask"}]}}';
  const text = "A call shows up here when a rule says to ask, as in a session that was created with:";
  return empty("approvals", "Nothing is waiting", text, h("div.block", h("pre", rule)));
}
