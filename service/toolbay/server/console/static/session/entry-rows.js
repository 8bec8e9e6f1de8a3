// How an entry of the timeline looks: one line, which opens to show the rest.

import { get } from "../core/api.js";
import { fill, h, icon } from "../core/dom.js";
import { actorName, duration } from "../core/format.js";
import { refreshPending } from "../core/pending.js";
import { clockTime } from "../core/time.js";
import { approvalCard, approvalPath, outcome, withheldNotice } from "../parts/approval.js";
import { badge, notice } from "../parts/controls.js";
import { load } from "../parts/states.js";
import { diffBlock, linesOf, literal, literalName, textBlock } from "../parts/text.js";

const SUBJECT_CHARS = 300;
const SUBJECTS = [
  "command",
  "argv",
  "pattern",
  "query",
  "path",
  "source",
  "label",
  "id",
  "checkpoint",
  "action",
];
const MARKS = {
  running: ["busy", "info"],
  held: ["clock", "warn"],
  done: ["check", "good"],
  failed: ["cross", "bad"],
  denied: ["denied", "bad"],
  interrupted: ["alert", "warn"],
  cancelled: ["cross"],
  continued: ["down"],
};
const OPEN_AT_FIRST = ["bash", "edit", "patch"];

export function entryRow(entry, context) {
  const summary = h("summary", { "data-row": true, onclick: () => (isChosen = true) });
  const body = h("div.body");
  const details = h("details", { ontoggle: () => details.open && drawBody() }, summary, body);
  let [isChosen, isStale] = [false, true];

  function drawBody() {
    if (isStale) fill(body, entry.event ? eventBody(entry.event) : callBody(entry, context));
    isStale = false;
  }

  function update() {
    fill(
      summary,
      entry.event ? eventLine(entry.event) : callLine(entry),
      h("span.when", clockTime(entry.time)),
    );
    if (body.contains(document.activeElement)) summary.focus({ preventScroll: true });
    isStale = true;
    if (!isChosen || entry.state === "held") details.open = isWorthOpening(entry);
    if (details.open) drawBody();
  }

  return { entry, element: h(entry.event ? "li.event" : "li.call", details), update };
}

export function searchText({ tool, arguments: given, result, error, event }) {
  const values = Object.values(given ?? event?.data ?? {}).map((value) =>
    typeof value === "string" ? value : JSON.stringify(value),
  );
  return [tool, event?.type, result?.output, error?.message, ...values].join("\n").toLowerCase();
}

function isWorthOpening({ state, tool, result, error, withheld }) {
  if (state === "cancelled" || withheld) return false;
  return Boolean(state === "held" || error || result?.changes || (result && OPEN_AT_FIRST.includes(tool)));
}

function callLine(entry) {
  const { state, tool, result } = entry;
  const [name, tone] = MARKS[state];
  return [
    h("span.mark", { "data-tone": tone, "data-state": state, role: "img", "aria-label": state }, icon(name)),
    h("span.tool", tool),
    entry.withheld
      ? withheldSubject()
      : h("code.subject.clip", literal(subjectOf(entry).slice(0, SUBJECT_CHARS).replaceAll("\n", " ↵ "))),
    verdict(entry),
    h("span.actor.clip.minor", actorName(entry.actor)),
    h("span.took", result?.duration_ms != null && duration(result.duration_ms)),
  ];
}

const withheldSubject = () => h("span.subject.clip.muted", "Withheld from this key");

function subjectOf({ arguments: given = {}, result }) {
  const files = Array.isArray(result?.data?.files)
    ? result.data.files.map((file) => file?.path).filter(Boolean)
    : [];
  const value =
    SUBJECTS.map((name) => given[name]).find(Boolean) ??
    (files.length ? files : Object.values(given).find((each) => typeof each === "string"));
  return Array.isArray(value)
    ? value.join(" ")
    : typeof value === "object"
      ? JSON.stringify(value)
      : String(value ?? "");
}

function verdict({ state, error, result, decision }) {
  if (decision && decision.state !== "approved") return badge(decision.state, "bad");
  if (state === "held") return badge("needs approval", "warn");
  if (state === "continued") return badge("ends later");
  if (["denied", "interrupted", "cancelled"].includes(state)) return badge(state, MARKS[state][1]);
  if (state === "failed" && result.data?.exit_code) return badge(`exit ${result.data.exit_code}`, "bad");
  return state === "failed" && badge(error?.code.replaceAll("_", " ") ?? "killed", "bad");
}

function callBody(entry, context) {
  if (entry.state === "held") return heldCall(entry, context);
  const { tool, arguments: given, original, result, error, decision } = entry;
  if (entry.withheld) return [decision && outcome(decision), withheldNotice()];
  const command =
    typeof given?.command === "string" && (given.command.includes("\n") || given.command.length > 60);
  return [
    command && textBlock(given.command),
    decision && outcome(decision),
    entry.state === "denied" || !result?.output
      ? error && notice("bad", literal(error.message))
      : output(tool, given, result),
    original && notice("info", "A hook changed the arguments."),
    h(
      "details.about",
      {
        ontoggle: ({ target }) =>
          target.children[1] ??
          target.append(json({ call_id: entry.key, arguments: given, original, data: result?.data })),
      },
      h("summary", result?.changes && changeList(result.changes), h("span.raw", "Arguments and data")),
    ),
  ];
}

function output(tool, given, { ok, output: text }) {
  if (ok && tool === "patch" && typeof given?.patch === "string")
    return [diffBlock(given.patch), textBlock(text)];
  if (ok && tool === "write" && typeof given?.content === "string" && given.content) {
    const lines = linesOf(given.content);
    return [
      h("p.muted", literal(text)),
      diffBlock([`@@ -0,0 +1,${lines.length} @@`, ...lines.map((line) => `+${line}`)].join("\n")),
    ];
  }
  const start = ok && ["edit", "diff"].includes(tool) ? text.search(/^(diff --git |--- |@@ )/m) : -1;
  if (start < 0) return textBlock(text, { end: tool === "bash" });
  return [start > 0 && h("p.muted", literal(text.slice(0, start).trim())), diffBlock(text.slice(start))];
}

function changeList(changes) {
  const paths = [
    ["added", "+", "good"],
    ["changed", "~", "info"],
    ["removed", "−", "bad"],
  ].flatMap(([kind, sign, tone]) =>
    (changes[kind] ?? []).map((path) =>
      h("code.change", { "data-tone": tone, title: kind }, `${sign} `, literalName(path)),
    ),
  );
  const shown = paths.slice(0, 8);
  const left = Object.values(changes.counts ?? {}).reduce((sum, count) => sum + count, 0) - shown.length;
  return [shown, left > 0 && h("span", `and ${left} more`)];
}

/** The approval shows more of a long argument than the journal keeps. */
function heldCall({ approvalId }, { me, sessionId, signal, keepingEnd }) {
  const place = h("div");
  refreshPending();
  load(place, signal, async () => {
    const { element } = approvalCard(me, await get(approvalPath(sessionId, approvalId), { signal }));
    keepingEnd(() => fill(place, element));
    return element;
  });
  return place;
}

function eventLine({ type, data, withheld }) {
  const title =
    type === "call.input" ? "Typed" : type[0].toUpperCase() + type.slice(1).replaceAll(/[._]/g, " ");
  const host = data.host && [data.host, data.port].filter(Boolean).join(":");
  const subject = [
    host,
    data.reason ?? asKeys(data.input) ?? data.name ?? (host ? null : (data.port ?? data.image)),
  ]
    .filter(Boolean)
    .join(" · ");
  const isBad = /forbidden|denied|lost/.test(type);
  return [
    h("span.mark", { "data-tone": isBad ? "bad" : null }, icon(isBad ? "denied" : "dot")),
    h("span.tool", title),
    withheld ? withheldSubject() : h("span.subject.clip", literal(subject.trimEnd().slice(0, SUBJECT_CHARS))),
  ];
}

/** Control keys are ordinary in a terminal, so they get the usual notation: ^C. */
const asKeys = (input) =>
  input
    ?.replace(/[\r\n]+$/, "")
    .replace(/[^ -\u{10ffff}]|\x7f/gu, (char) => `^${String.fromCharCode(char.charCodeAt(0) ^ 0x40)}`);

const eventBody = ({ actor, data, withheld }) => [
  withheld ? withheldNotice() : json(data),
  h("p.about", `By ${actorName(actor)}`),
];

const json = (value) => textBlock(JSON.stringify(value, null, 2));
