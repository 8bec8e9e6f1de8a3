// The tenant's sessions, newest first, with what each uses.

import { can, getAll, post, urlOf } from "../core/api.js";
import { h, refill } from "../core/dom.js";
import { MIB, bytes, number, percent, sessionName, shortId } from "../core/format.js";
import { onPending } from "../core/pending.js";
import { poll } from "../core/polling.js";
import { sessionLink } from "../core/router.js";
import { samplesOf, takeSample } from "../core/samples.js";
import { moment } from "../core/time.js";
import { sparkline } from "../parts/charts.js";
import {
  badge,
  button,
  checkbox,
  field,
  heading,
  searchBox,
  segments,
  stateBadge,
} from "../parts/controls.js";
import { dialog } from "../parts/dialogs.js";
import { empty, failure, loading } from "../parts/states.js";
import { table } from "../parts/table.js";

const LABELS_SHOWN = 3;

export function sessionsView({ me, signal }) {
  const body = h("div", loading());
  let sessions = null;
  let waiting = new Set();
  let [words, state] = ["", "All"];

  const list = table(
    "Sessions",
    [
      { title: "Session", kind: "wide", cell: nameCell },
      {
        title: "State",
        cell: ({ id, state }) => (waiting.has(id) ? badge("needs approval", "warn") : stateBadge(state)),
      },
      { title: "CPU", kind: "minor", cell: (each) => trend(each, "cpus", 0.25, percent) },
      { title: "Memory", kind: "minor", cell: (each) => trend(each, "memory_bytes", 64 * MIB, bytes) },
      { title: "Calls", kind: "number minor", cell: ({ used }) => number(used.calls) },
      { title: "Active", kind: "number", cell: ({ active_at }) => moment(active_at) },
      {
        title: "Deleted",
        kind: "number minor",
        cell: ({ delete_at }) => (delete_at ? moment(delete_at) : "never"),
      },
    ],
    ({ id }) => id,
  );

  function draw() {
    if (!sessions) return;
    const matching = sessions.filter(
      (session) =>
        ["all", session.state].includes(state.toLowerCase()) && searchText(session).includes(words),
    );
    if (matching.length) refill(body, list.show(matching));
    else
      refill(
        body,
        sessions.length
          ? empty("search", "No session matches", "Try other words, or another state.")
          : firstSteps(),
      );
  }

  async function refresh() {
    const isFirst = !sessions;
    sessions = (await getAll("/v1/sessions", { signal })).items.reverse();
    draw();
    if (isFirst) poll(measure, 3000, signal);
  }

  /** Only the rows on the screen, and one at a time, since each costs a look into a sandbox. */
  async function measure() {
    for (const { id, state } of sessions) {
      const box = state === "running" && list.rowOf(id)?.querySelector(".minor").getBoundingClientRect();
      if (box?.width && box.bottom > 0 && box.top < innerHeight)
        await takeSample(id, signal).catch(unlessGone);
    }
    draw();
  }

  poll(refresh, 3000, signal, { onError: (error) => sessions || refill(body, failure(error)) });
  onPending((approvals) => {
    waiting = new Set(approvals.map((approval) => approval.session_id));
    draw();
  }, signal);

  return h(
    "div.page",
    heading(
      "Sessions",
      `The sandboxes of the tenant ${me.tenant}.`,
      can(me, "write") && button("New session", askForSession, { icon: "plus", tone: "primary" }),
    ),
    h(
      "div.toolbar",
      searchBox("Filter by label, image or id", (text) => {
        words = text;
        draw();
      }),
      segments("State", ["All", "Running", "Stopped"], (name) => {
        state = name;
        draw();
      }),
    ),
    body,
  );
}

function unlessGone(error) {
  if (error.isPassing !== false) throw error;
}

function searchText({ id, image, labels }) {
  return [id, image, ...Object.entries(labels).map((pair) => pair.join("="))].join(" ").toLowerCase();
}

function nameCell(session) {
  const name = sessionName(session);
  const others = Object.entries(session.labels).filter(([, value]) => value !== name);
  const about = [shortId(session.id), ...others.slice(0, LABELS_SHOWN).map((pair) => pair.join("="))];
  return [
    h("a.primary.clip", { href: sessionLink(session.id), "data-row": true }, name),
    h("div.muted.small.clip", about.filter((text) => text !== name).join(" · ") || session.image),
  ];
}

function trend({ id, state }, name, floor, format) {
  const samples = state === "running" ? samplesOf(id) : [];
  const value = samples.at(-1)?.[name];
  return h("div.trend", h("span", value == null ? "–" : format(value)), sparkline(samples, name, floor));
}

function firstSteps() {
  const command = `curl -X POST ${urlOf("/v1/sessions")} \\\n  -H "Authorization: Bearer $TOOLBAY_API_KEY"`;
  const text = "A session is one agent's private sandbox. It shows up here as soon as it is created.";
  return empty("sessions", "No sessions yet", text, h("div.block", h("pre", command)));
}

function askForSession() {
  dialog({
    title: "New session",
    content: [
      field("Name", h("input", { name: "name", maxlength: 200 }), "Optional. It becomes the label “name”."),
      field("Image", h("input", { name: "image", placeholder: "The server's default" })),
      checkbox("Take a checkpoint after each change", { name: "auto" }),
    ],
    verb: "Create",
    async action(form) {
      const name = form.get("name").trim();
      const session = await post("/v1/sessions", {
        labels: name ? { name } : {},
        image: form.get("image").trim() || null,
        checkpoints: form.has("auto") ? "auto" : "manual",
      });
      location.hash = sessionLink(session.id);
    },
  });
}
