// API keys and session tokens: list, make and revoke.

import { getAll, post, remove } from "../core/api.js";
import { h, refill } from "../core/dom.js";
import { shortId } from "../core/format.js";
import { poll } from "../core/polling.js";
import { moment } from "../core/time.js";
import {
  badge,
  button,
  checkbox,
  copyButton,
  field,
  heading,
  searchBox,
  select,
  toast,
} from "../parts/controls.js";
import { dialog } from "../parts/dialogs.js";
import { empty, failure, loading } from "../parts/states.js";
import { table } from "../parts/table.js";

const DAY_S = 86_400;
const ROLES = [
  ["viewer", "viewer: reads"],
  ["admin", "admin: also changes files and manages sessions"],
  ["agent", "agent: also runs commands"],
  ["owner", "owner: has every right"],
];
const EXTRA_RIGHTS = {
  approve: "Decide on held calls",
  raw: "Use files, terminals and checkpoints directly",
};

export function keysView({ me, signal }) {
  const body = h("div", loading());
  let keys = null;
  let words = "";

  const list = table(
    "Keys",
    [
      { title: "Key", kind: "wide", cell: (key) => nameCell(key, me) },
      { title: "Tenant", cell: ({ tenant }) => tenant },
      {
        title: "Role",
        kind: "minor",
        cell: (key) => (key.session_id ? badge("session token", "info") : badge(key.role)),
      },
      { title: "Rights", kind: "minor muted", cell: ({ rights }) => rights.join(", ") },
      {
        title: "Expires",
        kind: "number minor",
        cell: ({ expires_at }) => (expires_at ? moment(expires_at) : "never"),
      },
      // Only the first key has no end, and it can't be revoked.
      {
        title: "Actions",
        kind: "actions",
        cell: (key) => key.expires_at && button("Revoke", () => askToRevoke(key, me, again)),
      },
    ],
    ({ id }) => id,
  );

  function draw() {
    if (!keys) return;
    const matching = keys.filter(({ id, name, tenant, role }) =>
      [id, name, tenant, role].join(" ").toLowerCase().includes(words),
    );
    refill(
      body,
      matching.length ? list.show(matching) : empty("search", "No key matches", "Try other words."),
    );
  }

  async function refresh() {
    keys = (await getAll("/v1/keys", { signal })).items.reverse();
    draw();
  }

  const again = poll(refresh, 10_000, signal, { onError: (error) => keys || refill(body, failure(error)) });
  return h(
    "div.page",
    heading(
      "Keys",
      me.operator
        ? "The API keys and session tokens of every tenant."
        : `The API keys and session tokens of ${me.tenant}.`,
      button("New key", () => askForKey(me, again), { icon: "plus", tone: "primary" }),
    ),
    h(
      "div.toolbar",
      searchBox("Filter by name, tenant or role", (text) => {
        words = text;
        draw();
      }),
    ),
    body,
  );
}

function nameCell({ id, name }, me) {
  return [
    h("div.primary.clip", name || "Unnamed", id === me.id && badge("signed in", "accent")),
    h("div.muted.small.clip", { title: id }, shortId(id)),
  ];
}

async function askForKey(me, done) {
  const tenants = me.operator && (await getAll("/v1/tenants")).items.map(({ name }) => name);
  const extras = Object.entries(EXTRA_RIGHTS).filter(([right]) => me.rights.includes(right));
  dialog({
    title: "New key",
    content: [
      field("Name", h("input", { name: "name", maxlength: 200 }), "Shown in lists and in journals."),
      tenants && field("Tenant", select({ name: "tenant" }, tenants, me.tenant)),
      field("Role", select({ name: "role" }, ROLES, "agent")),
      extras.map(([right, text]) => checkbox(text, { name: "right", value: right })),
      field(
        "Days until it expires",
        h("input", { name: "days", type: "number", min: 1, max: 3650, value: 365, required: true }),
      ),
    ],
    verb: "Create",
    async action(form) {
      const { key } = await post("/v1/keys", {
        name: form.get("name").trim() || null,
        tenant: form.get("tenant"),
        role: form.get("role"),
        extra_rights: form.getAll("right"),
        expires_in_s: form.get("days") * DAY_S,
      });
      done();
      const content = h("div.secret", h("code", key), copyButton("Copy the key", key));
      dialog({ title: "Copy the key now", text: "This is the only time that it is shown.", content });
    },
  });
}

function askToRevoke({ id, name }, me, done) {
  dialog({
    title: `Revoke ${name || shortId(id)}?`,
    text: `It stops working at once, as do the session tokens that it made.${id === me.id ? " You will be signed out." : ""}`,
    verb: "Revoke",
    tone: "danger",
    async action() {
      await remove(`/v1/keys/${id}`);
      toast("The key is revoked");
      done();
    },
  });
}
