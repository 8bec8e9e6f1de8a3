// The live timeline. It shows the end of the journal; with `until` in the address, an earlier stretch of it.

import { getBytes, sessionPath } from "../core/api.js";
import { fill, h, icon, refill } from "../core/dom.js";
import { MIB } from "../core/format.js";
import { followJournal } from "../core/journal.js";
import { nested, sessionLink } from "../core/router.js";
import { button, checkbox, saveAs, searchBox, segments } from "../parts/controls.js";
import { empty, failure } from "../parts/states.js";
import { Entries, MAX_ENTRIES } from "./entries.js";
import { entryRow, searchText } from "./entry-rows.js";

const STRETCH = MAX_ENTRIES;
const MAX_EXPORT_BYTES = 256 * MIB;
const NEAR_END_PX = 40;
const LOOK_UPS = /^(files\.(list|stat|download)|checkpoints\.(list|patch)|terminal\.list)$/;
const KINDS = {
  All: () => true,
  Commands: ({ tool, event }) => /^(bash|process|exec\.|processes\.|terminal\.)/.test(tool ?? event.tool),
  Changes: ({ tool, result }) =>
    result?.changes ||
    /^(write|edit|patch|delete|undo|files\.(upload|move|remove|mkdir)|archive\.unpack|checkpoints\.restore)$/.test(
      tool,
    ),
  Problems: ({ state, event }) =>
    ["failed", "denied", "held", "interrupted"].includes(state) ||
    /forbidden|denied|lost|restarted/.test(event?.type),
};

export function timelineTab({ me, session: { id }, query, signal }) {
  const until = Number(query.get("until")) || Infinity;
  const entries = new Entries();
  const rows = new Map();
  const following = nested(signal);
  const filter = { kind: "All", words: "", lookUps: false };
  const [earlier, list, after, status] = [
    h("div.more"),
    h("ol.entries", { "aria-label": "Timeline" }),
    h("div"),
    h("span", { role: "status" }),
  ];
  const scroller = h("div.scroller", { onscroll: () => (toEnd.hidden = isAtEnd()) }, earlier, list, after);
  const toEnd = h("button.button.to-end", { hidden: true, onclick: scrollToEnd }, icon("down"), "To the end");
  let frame = 0;

  const isAtEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
  const setStatus = (text, tone) => fill(status, h("span.badge.state", { "data-tone": tone }, text));
  const isOwnLookUp = (entry) =>
    entry.actor?.key_id === me.id && LOOK_UPS.test(entry.tool) && ["running", "done"].includes(entry.state);
  const isWanted = (entry) =>
    (filter.lookUps || !isOwnLookUp(entry)) &&
    KINDS[filter.kind](entry) &&
    (!filter.words || searchText(entry).includes(filter.words));

  function scrollToEnd() {
    scroller.scrollTop = scroller.scrollHeight;
  }

  /** Makes a change, and keeps the end in sight if it was. */
  function keepingEnd(change) {
    const wasAtEnd = isAtEnd();
    change();
    if (wasAtEnd) scrollToEnd();
    toEnd.hidden = isAtEnd();
  }

  function draw() {
    frame = 0;
    for (const [key, row] of rows) {
      if (entries.all.get(key) === row.entry) continue;
      row.element.remove();
      rows.delete(key);
    }
    for (const entry of entries.takeChanged()) {
      if (!rows.has(entry.key)) {
        rows.set(entry.key, entryRow(entry, { me, sessionId: id, signal, keepingEnd }));
        list.append(rows.get(entry.key).element);
      }
      rows.get(entry.key).update();
      rows.get(entry.key).element.hidden = !isWanted(entry);
    }
    const first = entries.first?.seq ?? 1;
    refill(
      earlier,
      first > 1 &&
        h("a.button", { href: sessionLink(id, "timeline", { until: first - 1 }) }, icon("up"), "Earlier"),
    );
    refill(after, hint(), following.signal.aborted && laterLinks(id, until));
  }

  function hint() {
    const shown = [...rows.values()].filter(({ element }) => !element.hidden);
    if (filter.words || filter.kind !== "All")
      return (
        !shown.length &&
        empty("search", "Nothing matches", "The filter looks at this stretch of the journal only.")
      );
    const isNew =
      entries.first?.seq === 1 &&
      shown.every(({ entry }) => entry.event && entry.event.type !== "session.deleted");
    return (
      isNew && empty("timeline", "No calls yet", "Each call shows up here as it happens, with its output.")
    );
  }

  function refilter(change) {
    Object.assign(filter, change);
    for (const { entry, element } of rows.values()) element.hidden = !isWanted(entry);
    draw();
    scrollToEnd();
  }

  function onEvents(events) {
    for (const event of events) if (event.seq <= until) entries.add(event);
    if (events.at(-1)?.seq >= until) {
      following.abort();
      entries.closeOpenCalls("continued");
    }
    if (!frame) frame = requestAnimationFrame(() => keepingEnd(draw));
  }

  async function save() {
    const { blob, isCut } = await getBytes(`${sessionPath(id)}/events/export`, MAX_EXPORT_BYTES, { signal });
    if (isCut) throw new Error("The journal is over 256 MiB. Export it through the API.");
    saveAs(blob, `${id}.jsonl`);
  }

  setStatus("connecting");
  followJournal(id, {
    cursor: until === Infinity ? null : Math.max(until - STRETCH, 0),
    tail: STRETCH,
    onEvents,
    onLive: (isLive) => (isLive ? setStatus("live", "good") : setStatus("reconnecting", "warn")),
    signal: following.signal,
  }).then(
    () => setStatus(following.signal.aborted ? "earlier" : "ended"),
    (error) => {
      setStatus("ended", "bad");
      fill(after, failure(error));
    },
  );

  return h(
    "div.timeline",
    h(
      "div.toolbar",
      searchBox("Filter calls and output", (words) => refilter({ words })),
      segments("Kind", Object.keys(KINDS), (kind) => refilter({ kind })),
      h(
        "span.minor",
        checkbox("Include my browsing", { onchange: (event) => refilter({ lookUps: event.target.checked }) }),
      ),
      h("div.actions", status, button("Export the journal", save, { icon: "download", bare: true })),
    ),
    h("div.panel", scroller, toEnd),
  );
}

function laterLinks(id, until) {
  const later = h(
    "a.button",
    { href: sessionLink(id, "timeline", { until: until + STRETCH }) },
    icon("down"),
    "Later",
  );
  return h("div.more", later, h("a.button", { href: sessionLink(id) }, "Back to live"));
}
