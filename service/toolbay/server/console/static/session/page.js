// One session: its state, its resource charts and its tabs.

import { can, get, post, remove, sessionPath } from "../core/api.js";
import { fill, h, icon, markCurrent, refill } from "../core/dom.js";
import { sessionName, shortId } from "../core/format.js";
import { poll } from "../core/polling.js";
import { currentRoute, nested, sessionLink } from "../core/router.js";
import { button, copyButton, stateBadge, toast } from "../parts/controls.js";
import { dialog } from "../parts/dialogs.js";
import { empty, failure, loading } from "../parts/states.js";
import { checkpointsTab } from "./checkpoints.js";
import { detailsTab } from "./details.js";
import { filesTab } from "./files.js";
import { resourceCharts } from "./resources.js";
import { terminalTab } from "./terminal.js";
import { timelineTab } from "./timeline.js";

// A tab takes {me, session, query, signal}. One that `needs` a right makes calls, which would wake the session.
const TABS = [
  { name: "timeline", title: "Timeline", view: timelineTab },
  { name: "files", title: "Files", view: filesTab, needs: "raw" },
  { name: "checkpoints", title: "Checkpoints", view: checkpointsTab, needs: "read" },
  { name: "terminal", title: "Terminal", view: terminalTab, needs: "raw" },
  { name: "details", title: "Details", view: detailsTab, symbol: "info" },
];

export function sessionView({ me, route: { id }, signal }) {
  const path = sessionPath(id);
  const [title, actions, charts, body] = [
    h("div.title"),
    h("div.actions"),
    h("div"),
    h("div.tab", loading()),
  ];
  const links = TABS.map(({ name, title, symbol }) =>
    h("a", { href: sessionLink(id, name) }, icon(symbol ?? name), title),
  );
  const tabs = h("nav.tabs", { "aria-label": "Session", hidden: true }, links);
  const element = h("div.session", h("header.heading", title, actions), charts, tabs, body);
  const measuring = nested(signal);
  let tabLife = nested(signal);
  let session = null;

  function show(latest) {
    const before = session;
    session = latest;
    const isGone = ["deleted", "lost"].includes(session.state);
    refill(
      title,
      h("a.muted.crumb", { href: "#/sessions" }, "Sessions", icon("chevron")),
      h("h1.clip", sessionName(session)),
      stateBadge(session.state),
      copyButton("Copy the session's id", id),
    );
    refill(
      actions,
      can(me, "write") && session.state !== "deleted" && [!isGone && stopOrStart(), deleteButton()],
    );
    tabs.hidden = false;
    if (isGone) {
      measuring.abort();
      fill(charts);
    } else if (!before) fill(charts, resourceCharts(id, measuring.signal));
    if (!before || (before.state !== session.state && currentRoute().tab !== "timeline")) showTab();
  }

  function showTab() {
    const route = currentRoute();
    if (!session || route.id !== id) return;
    const tab = TABS.find(({ name }) => name === route.tab) ?? TABS[0];
    const hadFocus = body.contains(document.activeElement);
    tabLife.abort();
    tabLife = nested(signal);
    markCurrent(links, links[TABS.indexOf(tab)]);
    element.dataset.tab = tab.name;
    fill(body, obstacle(tab) ?? tab.view({ me, session, query: route.query, signal: tabLife.signal }));
    if (hadFocus) links[TABS.indexOf(tab)].focus();
  }

  function obstacle({ name, title, needs }) {
    if (name !== "timeline" && session.state === "deleted") {
      return empty("trash", "This session was deleted", "Only its timeline is kept.");
    }
    if (!needs) return null;
    if (!can(me, needs))
      return empty(
        "keys",
        "This key can't look inside",
        `The ${title} tab takes the ${needs} right, which an owner's key has.`,
      );
    if (session.state === "running") return null;
    const isStopped = session.state === "stopped";
    const text = [session.reason, isStopped && "Its files are kept, and can be reached once it runs."]
      .filter(Boolean)
      .join(" ");
    return empty(
      "pause",
      `This session is ${session.state}`,
      text,
      isStopped && can(me, "write") && stopOrStart(),
    );
  }

  function stopOrStart() {
    const change = (verb) => async () => show(await post(`${path}/${verb}`));
    if (session.state === "stopped") return button("Start", change("start"), { icon: "play" });
    const text = "Its processes end and its files are kept. The next call wakes it.";
    return button(
      "Stop",
      () => dialog({ title: "Stop this session?", text, verb: "Stop", action: change("stop") }),
      { icon: "pause" },
    );
  }

  function deleteButton() {
    async function action() {
      await remove(path);
      toast(`Deleted ${sessionName(session)}`);
      location.hash = "#/sessions";
    }
    const text = "Its sandbox goes for good, with all files and checkpoints. Its journal is kept.";
    return button(
      "Delete",
      () => dialog({ title: "Delete this session?", text, verb: "Delete", tone: "danger", action }),
      { icon: "trash" },
    );
  }

  async function onError(error) {
    if (error.status !== 404) return session || fill(body, failure(error));
    // A deleted session still has its journal, whose first event says what it was.
    const first =
      session ??
      (await get(`${path}/events`, { query: { limit: 1 }, signal }).catch(() => null))?.items[0]?.data;
    if (first) show({ id, labels: first.labels ?? {}, state: "deleted" });
    else
      fill(
        element,
        empty("search", "No such session", `The tenant ${me.tenant} has no session ${shortId(id)}.`),
      );
  }

  addEventListener("hashchange", showTab, { signal });
  poll(async () => show(await get(path, { signal })), 3000, signal, { onError });
  return element;
}
