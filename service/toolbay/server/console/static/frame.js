// What is around every view: the navigation, and the choice of the view for an address.

import { can, connection, credentials, urlOf } from "./core/api.js";
import { h, icon, markCurrent } from "./core/dom.js";
import { watchPending } from "./core/pending.js";
import { currentRoute, nested } from "./core/router.js";
import { keepTimesFresh } from "./core/time.js";
import { button } from "./parts/controls.js";
import { listenForShortcuts, showShortcuts } from "./parts/shortcuts.js";
import { empty } from "./parts/states.js";
import { themeSwitch } from "./parts/theme.js";
import { sessionView } from "./session/page.js";
import { approvalsView } from "./views/approvals.js";
import { keysView } from "./views/keys.js";
import { sessionsView } from "./views/sessions.js";
import { tenantsView } from "./views/tenants.js";
import { usageView } from "./views/usage.js";

// A view takes {me, route, signal} and returns an element. The signal ends when the view is left.
const SECTIONS = [
  { name: "sessions", title: "Sessions", view: sessionsView, isFor: () => true },
  { name: "approvals", title: "Approvals", view: approvalsView, isFor: () => true },
  { name: "usage", title: "Usage", view: usageView, isFor: () => true },
  { name: "keys", title: "Keys", view: keysView, isFor: (me) => can(me, "manage") },
  { name: "tenants", title: "Tenants", view: tenantsView, isFor: (me) => me.operator },
];

export function frame(me, signal) {
  const sections = SECTIONS.filter((section) => section.isFor(me));
  const count = h("span.count", { hidden: true });
  const links = sections.map(({ name, title }) =>
    h("a", { href: `#/${name}` }, icon(name), h("span", title), name === "approvals" && count),
  );
  const offline = h(
    "div.offline",
    { role: "alert", hidden: true },
    "The server can't be reached. Trying again…",
  );
  const main = h("main", { tabindex: -1 });
  let shown = { title: "", key: null, life: new AbortController() };

  function setTitle() {
    document.title = `${count.hidden ? "" : `(${count.textContent}) `}${shown.title} · Toolbay`;
  }

  function navigate() {
    const route = currentRoute();
    const section = sections.find(({ name }) => name === route.section);
    const key = route.section === "sessions" ? route.id : null;
    if (key && key === shown.key) return; // A session's page changes its own tabs.
    shown.life.abort();
    shown = { title: section?.title ?? "Not found", key, life: nested(signal) };
    markCurrent(links, links[sections.indexOf(section)]);
    const view = key ? sessionView : (section?.view ?? missing);
    main.replaceChildren(view({ me, route, signal: shown.life.signal }));
    main.focus();
    setTitle();
  }

  function showPending(approvals) {
    count.textContent = approvals.length;
    count.hidden = !approvals.length;
    setTitle();
  }

  connection.onChange = (isUp) => (offline.hidden = isUp);
  addEventListener("hashchange", navigate, { signal });
  watchPending(showPending, signal);
  listenForShortcuts(sections, signal);
  keepTimesFresh(signal);
  navigate();

  return h(
    "div.frame",
    h("button.button.skip", { onclick: () => main.focus() }, "Skip to content"),
    h(
      "aside.sidebar",
      h("a.brand", { href: "#/sessions" }, h("img", { src: urlOf("/console/icon.svg"), alt: "" }), "Toolbay"),
      h("nav", { "aria-label": "Sections" }, links),
      h(
        "nav.secondary",
        { "aria-label": "Help" },
        h("a", { href: urlOf("/docs"), target: "_blank" }, icon("book"), "API reference"),
        h("button", { onclick: () => showShortcuts(sections) }, icon("keyboard"), "Shortcuts"),
      ),
      h(
        "div.account",
        h("div.who", h("strong.clip", me.tenant), h("span.muted.clip", me.operator ? "operator" : me.role)),
        themeSwitch(),
        button("Sign out", () => credentials.end(), { icon: "leave", bare: true }),
      ),
    ),
    h("div.sheet", offline, main),
  );
}

function missing() {
  const back = h("a.button", { href: "#/sessions" }, "Go to sessions");
  return empty("search", "Nothing here", "This page does not exist, or this key may not see it.", back);
}
