// What a tenant, and the host, use of what they may.

import { get, getAll } from "../core/api.js";
import { h, refill } from "../core/dom.js";
import { duration, mebibytes, number, sessionName, shortId } from "../core/format.js";
import { poll } from "../core/polling.js";
import { sessionLink } from "../core/router.js";
import { meter, statCard } from "../parts/charts.js";
import { heading, select } from "../parts/controls.js";
import { empty, failure, loading } from "../parts/states.js";
import { table } from "../parts/table.js";

export function usageView({ me, route, signal }) {
  const tenant = route.query.get("tenant") ?? me.tenant;
  const body = h("div", loading());
  const picker = h("div");
  let names = new Map();
  let isShown = false;

  // The operator sees what another tenant's sessions have spent, but can't open them.
  const link = ({ id }) =>
    tenant === me.tenant
      ? h("a.primary.clip", { href: sessionLink(id), "data-row": true }, names.get(id) ?? shortId(id))
      : h("code", id);
  const spending = table(
    "Spending of sessions",
    [
      { title: "Session", kind: "wide", cell: link },
      { title: "Calls", cell: ({ used, budget }) => share("Calls", used.calls, budget.calls, number) },
      {
        title: "Command time",
        cell: ({ used, budget }) => share("Time", used.command_ms, budget.command_ms, duration),
      },
    ],
    ({ id }) => id,
  );

  async function refresh() {
    const { quota, used, journal_bytes, sessions, host } = await get("/v1/usage", { query: { tenant }, signal });
    if (tenant === me.tenant && sessions.some(({ id }) => !names.has(id))) {
      names = new Map(
        (await getAll("/v1/sessions", { signal })).items.map((each) => [each.id, sessionName(each)]),
      );
    }
    isShown = true;
    refill(
      body,
      h("h2.section", `The quota of ${tenant}`),
      h(
        "div.stats",
        card("Sessions", used.sessions, quota.sessions),
        card("Memory", used.memory_mb, quota.memory_mb, mebibytes),
        card("CPUs", used.cpus, quota.cpus),
        card("Disk", used.disk_mb, quota.disk_mb, mebibytes),
        card("Journals", Math.ceil(journal_bytes / 2 ** 20), quota.journal_mb ?? quota.disk_mb, mebibytes),
        card("Snapshots", used.snapshots, quota.snapshots),
      ),
      host && [
        h("h2.section", "The host, over all tenants"),
        h(
          "div.stats",
          card("Running sessions", host.used.running_sessions, host.capacity.sessions),
          card("Memory", host.used.memory_mb, host.capacity.memory_mb, mebibytes),
          card("CPUs", host.used.cpus, host.capacity.cpus),
        ),
      ],
      h("h2.section", "Spending by session"),
      sessions.length
        ? spending.show(sessions.sort((one, other) => other.used.calls - one.used.calls))
        : empty("usage", "No sessions", "Calls and command time are counted here for each session."),
    );
  }

  async function offerTenants() {
    const all = (await getAll("/v1/tenants", { signal })).items.map(({ name }) => name);
    const onchange = (event) => (location.hash = `#/usage?tenant=${event.target.value}`);
    if (!picker.firstChild) picker.append(select({ "aria-label": "Tenant", onchange }, all, tenant));
  }

  poll(refresh, 5000, signal, {
    onError: (error) => (isShown && error.isPassing) || refill(body, failure(error)),
  });
  if (me.operator) offerTenants().catch(() => {}); // What fails here fails for the figures too, and shows there.
  return h(
    "div.page",
    heading("Usage", "Memory, CPUs and disk count by each session's limits.", picker),
    body,
  );
}

function card(label, used, limit, format = number) {
  return statCard(
    label,
    format(used),
    limit == null ? "no limit" : `of ${format(limit)}`,
    meter(label, used, limit),
  );
}

function share(label, used, limit, format) {
  return h(
    "div.share",
    h("span", format(used), limit != null && h("span.muted", ` of ${format(limit)}`)),
    meter(label, used, limit),
  );
}
