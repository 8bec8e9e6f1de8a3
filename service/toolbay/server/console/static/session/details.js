// How a session was set up.

import { h } from "../core/dom.js";
import { duration, number } from "../core/format.js";
import { sessionLink } from "../core/router.js";
import { moment } from "../core/time.js";
import { badge, facts } from "../parts/controls.js";
import { literal, textBlock } from "../parts/text.js";

export function detailsTab({ session }) {
  const { used, budget } = session;
  const code = (text) => text && h("code", literal(text));
  const spent = (name, format) =>
    format(used[name]) + (budget[name] == null ? "" : ` of ${format(budget[name])}`);
  const badges = (texts) => (texts.length ? texts.map((text) => badge(text)) : null);
  const policy = settingsOf(session.policy);
  const network = settingsOf({ ...session.network, mode: null });
  return h(
    "div.details",
    group("Sandbox", [
      ["Id", code(session.id)],
      ["Image", code(session.image)],
      [
        "Fork of",
        session.forked_from && h("a", { href: sessionLink(session.forked_from) }, code(session.forked_from)),
      ],
      ["Snapshot", code(session.snapshot)],
      ["User", code(session.user)],
      ["Workspace", code(session.workspace)],
      ["Working directory", code(session.cwd)],
      ["Labels", badges(Object.entries(session.labels).map((pair) => pair.join("=")))],
    ]),
    group("Life", [
      ["State", [session.state, session.reason].filter(Boolean).join(": ")],
      ["Created", moment(session.created_at)],
      ["Last active", moment(session.active_at)],
      ["Stops when idle for", duration(session.idle_timeout_s * 1000)],
      ["Deleted if unused", session.delete_at ? moment(session.delete_at) : "never"],
      ["Calls", spent("calls", number)],
      ["Command time", spent("command_ms", duration)],
    ]),
    group("What it may do", [
      ["Tools", session.preset],
      ["Context", session.context],
      ["Checkpoints", session.checkpoints],
      ["Network", [session.network.mode, network]],
      ["Secrets", badges(session.secrets)],
      ["Its own policy", policy ?? "none"],
    ]),
  );
}

const group = (title, pairs) => h("section.panel", h("header", h("h2", title)), facts(pairs));

/** Only what is set. */
function settingsOf(value) {
  const text = JSON.stringify(value, (_, item) => (item === null || item.length === 0 ? undefined : item), 2);
  return text === "{}" ? null : textBlock(text);
}
