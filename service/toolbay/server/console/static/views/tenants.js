// For the operator: tenants and their quotas.

import { get, getAll, post, remove, send } from "../core/api.js";
import { h, refill } from "../core/dom.js";
import { mebibytes, number } from "../core/format.js";
import { poll } from "../core/polling.js";
import { moment } from "../core/time.js";
import { badge, button, checkbox, field, heading, searchBox, toast } from "../parts/controls.js";
import { dialog } from "../parts/dialogs.js";
import { empty, failure, loading } from "../parts/states.js";
import { table } from "../parts/table.js";

const AMOUNTS = {
  sessions: "Sessions",
  snapshots: "Snapshots",
  memory_mb: "Memory, MiB",
  cpus: "CPUs",
  disk_mb: "Disk, MiB",
  journal_mb: "Journals, MiB (else as disk)",
  requests_per_s: "Requests a second",
};
const FRACTIONAL = ["cpus", "requests_per_s"];
const GRANTS = { allow_root: "root", allow_bridge: "bridge network", allow_previews: "previews" };

export function tenantsView({ signal }) {
  const body = h("div", loading());
  let tenants = null;
  let words = "";

  const limit =
    (name, format = number) =>
    ({ quota }) =>
      quota[name] == null ? h("span.muted", "no limit") : format(quota[name]);
  const actions = ({ name }) => [
    button("Edit quota", () => askForQuota(name, again)),
    button(`Delete ${name}`, () => askToDelete(name, again), {
      icon: "trash",
      bare: true,
      disabled: name === "default",
    }),
  ];
  const list = table(
    "Tenants",
    [
      { title: "Tenant", kind: "wide", cell: nameCell },
      {
        title: "May use",
        kind: "minor",
        cell: ({ quota }) => Object.keys(GRANTS).map((name) => quota[name] && badge(GRANTS[name])),
      },
      { title: "Sessions", kind: "number minor", cell: limit("sessions") },
      { title: "Memory", kind: "number minor", cell: limit("memory_mb", mebibytes) },
      { title: "CPUs", kind: "number minor", cell: limit("cpus") },
      { title: "Actions", kind: "actions", cell: actions },
    ],
    ({ name }) => name,
  );

  function draw() {
    const matching = tenants?.filter(({ name }) => name.includes(words));
    if (matching)
      refill(
        body,
        matching.length ? list.show(matching) : empty("search", "No tenant matches", "Try other words."),
      );
  }

  async function refresh() {
    tenants = (await getAll("/v1/tenants", { signal })).items;
    draw();
  }

  const again = poll(refresh, 10_000, signal, {
    onError: (error) => tenants || refill(body, failure(error)),
  });
  return h(
    "div.page",
    heading(
      "Tenants",
      "Each has its own sessions, keys and quota. To see a tenant's sessions, sign in with one of its keys.",
      button("New tenant", () => askForTenant(again), { icon: "plus", tone: "primary" }),
    ),
    h(
      "div.toolbar",
      searchBox("Filter by name", (text) => {
        words = text;
        draw();
      }),
    ),
    body,
  );
}

function nameCell({ name, created_at }) {
  return [
    h("a.primary.clip", { href: `#/usage?tenant=${name}`, "data-row": true }, name),
    h("div.muted.small.clip", "Created ", moment(created_at)),
  ];
}

function askForTenant(done) {
  const input = h("input", {
    name: "name",
    required: true,
    maxlength: 63,
    pattern: "[a-z0-9][a-z0-9_.\\-]*",
  });
  dialog({
    title: "New tenant",
    text: "At first it may use only the default image, not as root, with no network.",
    content: field("Name", input, "Lower-case letters, digits, dots, dashes and underscores."),
    verb: "Create",
    async action(form) {
      const { name } = await post("/v1/tenants", { name: form.get("name") });
      toast(`Created ${name}. It needs a key next.`);
      done();
    },
  });
}

async function askForQuota(name, done) {
  const { quota } = await get(`/v1/tenants/${name}`);
  const amount = (key) =>
    h("input", {
      name: key,
      type: "number",
      min: 0,
      step: FRACTIONAL.includes(key) ? "any" : 1,
      value: quota[key],
      placeholder: "No limit",
    });
  dialog({
    title: `The quota of ${name}`,
    text: "It applies to sessions when they are created or woken.",
    content: [
      h(
        "div.columns",
        Object.entries(AMOUNTS).map(([key, label]) => field(label, amount(key))),
      ),
      field(
        "Images",
        h("input", { name: "images", value: quota.images.join(" ") }),
        "Besides the default one, with spaces between. * is any text.",
      ),
      Object.entries(GRANTS).map(([key, label]) =>
        checkbox(`Allow ${label}`, { name: key, checked: quota[key] }),
      ),
    ],
    verb: "Save",
    async action(form) {
      const changed = Object.fromEntries([
        ...Object.keys(AMOUNTS).map((key) => [key, form.get(key) === "" ? null : Number(form.get(key))]),
        ...Object.keys(GRANTS).map((key) => [key, form.has(key)]),
        [
          "images",
          form
            .get("images")
            .split(/[\s,]+/)
            .filter(Boolean),
        ],
      ]);
      await send("PATCH", `/v1/tenants/${name}`, { body: { quota: changed } });
      toast("The quota is saved");
      done();
    },
  });
}

function askToDelete(name, done) {
  dialog({
    title: `Delete ${name}?`,
    text: "Its keys are revoked, and its journals and snapshots are deleted for good.",
    verb: "Delete",
    tone: "danger",
    async action() {
      await remove(`/v1/tenants/${name}`);
      toast(`Deleted ${name}`);
      done();
    },
  });
}
