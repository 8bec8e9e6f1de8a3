// The terminal tab: opens a terminal or joins one. Its id goes into the address, so a reload joins it again.

import { get, remove, sessionPath } from "../core/api.js";
import { fill, h, icon } from "../core/dom.js";
import { counted } from "../core/format.js";
import { sessionLink } from "../core/router.js";
import { moment } from "../core/time.js";
import { button } from "../parts/controls.js";
import { empty, load } from "../parts/states.js";
import { literal } from "../parts/text.js";
import { Link } from "../terminal/link.js";
import { Terminal } from "../terminal/terminal.js";

export function terminalTab({ session, query, signal }) {
  const path = sessionPath(session.id);
  const element = h("div.panel");
  const remember = (id) => history.replaceState(null, "", sessionLink(session.id, "terminal", id && { id }));

  function offer() {
    remember(null);
    fill(element);
    return load(element, signal, async () => {
      const running = (await get(`${path}/terminals`, { signal })).items.filter((each) => each.running);
      const text = "A shell in the sandbox. What you type is recorded in the journal, passwords too.";
      const start = button("Open a terminal", () => open(null), { icon: "plus", tone: "primary" });
      return h(
        "div.scroller",
        empty(
          "terminal",
          "Terminal",
          text,
          start,
          running.length > 0 && h("div.joinable", running.map(joinable)),
        ),
      );
    });
  }

  function joinable({ id, command, connections, started_at: started }) {
    const about = h("span.muted.small", `${counted(connections, "viewer")} · `, moment(started));
    const name = h("span.clip.grow", "Join ", h("code", literal(command ?? "bash")));
    return h(
      "button.item",
      { type: "button", "data-row": true, onclick: () => open(id) },
      icon("terminal"),
      name,
      about,
    );
  }

  function open(id) {
    const [status, note, actions] = [
      h("span", { role: "status" }),
      h("span.muted.small.clip.grow"),
      h("div.actions"),
    ];
    const terminal = new Terminal(signal);
    const link = new Link(path, id, terminal, signal);
    async function end() {
      await remove(`${path}/terminals/${encodeURIComponent(link.id)}`);
    }
    link.onState = (state, text) => {
      const tone = { connected: "good", reconnecting: "warn" }[state];
      fill(status, h("span.badge.state", { "data-tone": tone }, state));
      fill(note, text ?? ["Press ", h("kbd", "Ctrl"), h("kbd", "."), " to move the focus out"]);
      fill(
        actions,
        state === "connected" && button("End", end, { icon: "cross" }),
        state === "ended" && button("Close", offer),
      );
      if (state === "connected") remember(link.id);
    };
    fill(element, h("header", status, note, actions), terminal.element);
    // By then the element has its size.
    requestAnimationFrame(() => {
      terminal.fit();
      terminal.focus();
      link.connect();
    });
  }

  if (query.has("id")) open(query.get("id"));
  else offer();
  return element;
}
