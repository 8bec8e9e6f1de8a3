// A session's checkpoints: take one, see what has changed since, and go back to it.

import { can, get, getBytes, post, send, sessionPath } from "../core/api.js";
import { fill, h, markCurrent } from "../core/dom.js";
import { MIB, bytes, counted } from "../core/format.js";
import { nested } from "../core/router.js";
import { moment } from "../core/time.js";
import { button, field, notice, toast } from "../parts/controls.js";
import { dialog } from "../parts/dialogs.js";
import { empty, load, loading } from "../parts/states.js";
import { diffBlock, literal } from "../parts/text.js";

const MAX_PATCH_BYTES = MIB;
const MAX_NAMED = 20;
const MAX_PAGES = 10; // The list comes from the sandbox, which could make it endless.
const KINDS = {
  manual: "Checkpoint",
  call: "After a call",
  found: "Before a change",
  after_restore: "After a restore",
};

export function checkpointsTab({ me, session, signal }) {
  const route = `${sessionPath(session.id)}/checkpoints`;
  const [listing, viewer, size] = [h("div.scroller"), h("div.panel"), h("span.muted.small.clip.grow")];
  let viewing = nested(signal);

  async function list() {
    const all = [];
    let page;
    for (let count = 0; count < MAX_PAGES && (!page || page.next_cursor); count++) {
      page = await get(route, { query: { cursor: page?.next_cursor }, signal });
      all.push(...page.items);
    }
    fill(size, `${bytes(page.size_bytes)} of ${bytes(page.max_bytes)}`);
    if (!all.length)
      return empty(
        "checkpoints",
        "No checkpoints yet",
        "A checkpoint saves the workspace's files, so that you can go back to them.",
      );
    const unfinished = page.unfinished_restore;
    return [
      unfinished &&
        notice("warn", literal(`The restore of ${unfinished} was interrupted. Restore it again to finish.`)),
      all.reverse().map(item),
    ];
  }

  function refresh() {
    viewing.abort();
    fill(
      viewer,
      empty(
        "checkpoints",
        "No checkpoint chosen",
        "Choose one to see what has changed since, and to restore it.",
      ),
    );
    return load(listing, signal, list);
  }

  function item(checkpoint) {
    const { id, created_at: time, files, counts } = checkpoint;
    return h(
      "button.item.tall",
      { type: "button", "data-row": true, onclick: (event) => view(checkpoint, event.currentTarget) },
      h(
        "span.grow",
        h("span.primary.clip", nameOf(checkpoint)),
        h("span.muted.small.clip", `${id} · ${counted(files, "file")} · `, moment(time)),
      ),
      counts && tally(counts),
    );
  }

  function view(checkpoint, row, withIgnored = false) {
    markCurrent(listing.querySelectorAll(".item"), row);
    viewing.abort();
    viewing = nested(signal);
    const { signal: life } = viewing;
    const content = h("div.scroller", loading());
    const restore = button("Restore", () => askToRestore(checkpoint), {
      icon: "checkpoints",
      tone: "primary",
    });
    const ignored = button(`${withIgnored ? "Hide" : "Show"} ignored files`, () =>
      view(checkpoint, row, !withIgnored),
    );
    fill(
      viewer,
      h(
        "header",
        h(
          "strong.clip.grow",
          h("span.muted", "Changes since "),
          checkpoint.label ? nameOf(checkpoint) : checkpoint.id,
        ),
        ignored,
        can(me, "write") && restore,
      ),
      content,
    );
    load(content, life, () => changesSince(me, sessionPath(session.id), checkpoint, withIgnored, life));
  }

  function askToRestore({ id }) {
    dialog({
      title: `Restore ${id}?`,
      text: "The workspace's files go back to how they were. What is there now is saved first, so you can return to it. Running processes carry on.",
      verb: "Restore",
      async action() {
        const restored = await post(`${route}/${encodeURIComponent(id)}/restore`);
        const { changes, denied, not_restored: left, not_restored_count: leftCount } = restored;
        toast(`Restored ${id}. To take that back, restore ${changes.before}.`);
        if (denied) toast(`The path policy kept ${counted(denied, "path")} from being restored.`, "warn");
        if (leftCount) toast(literal(`Not restored: ${named(left, leftCount)}.`), "warn");
        refresh();
      },
    });
  }

  function askToTake() {
    dialog({
      title: "Take a checkpoint",
      content: field("Label", h("input", { name: "label", placeholder: "tests-pass" }), "Optional."),
      verb: "Take",
      async action(form) {
        toast(`Took ${(await post(route, { label: form.get("label").trim() || null })).id}`);
        refresh();
      },
    });
  }

  refresh();
  const tools = [
    can(me, "write") && button("Take one", askToTake, { icon: "plus" }),
    button("Refresh", refresh, { icon: "refresh", bare: true }),
  ];
  return h("div.split", h("div.panel", h("header", size, tools), listing), viewer);
}

const nameOf = ({ label, kind }) => literal(label || (KINDS[kind] ?? kind));

function named(paths, count) {
  const names = paths.slice(0, MAX_NAMED).map(({ path, status }) => `${path} (${status})`);
  return names.join(", ") + (count > names.length ? ` and ${count - names.length} more` : "");
}

function tally({ added, changed, removed }) {
  const part = (count, sign, tone) => count > 0 && h("span", { "data-tone": tone }, `${sign}${count}`);
  const title = `${added} added, ${changed} changed and ${removed} removed since the state before`;
  return h(
    "span.tally",
    { title },
    part(added, "+", "good"),
    part(changed, "~", "info"),
    part(removed, "−", "bad"),
  );
}

async function changesSince(me, path, { id, left_out: leftOut }, withIgnored, signal) {
  const read = can(me, "raw") ? wholePatch : allowedPatch;
  const { text, isCut, notShown } = await read(path, id, withIgnored, signal);
  const patch = text.replace(/^GIT binary patch\n(?:(?!diff --git ).*\n?)*/gm, "A binary file differs.\n");
  const missing = leftOut.map((each) => each.path).join(", ");
  return [
    missing && notice("info", "It could not hold, and a restore leaves alone: ", literal(missing)),
    notShown && notice("info", "These differ too, and are not shown: ", literal(notShown)),
    isCut && notice("info", "More has changed than is shown here."),
    patch
      ? diffBlock(patch, 1000)
      : !(isCut || notShown) &&
        empty("check", "No file differs", "The workspace's files are as they were at this checkpoint."),
  ];
}

async function wholePatch(path, id, withIgnored, signal) {
  const route = `${path}/checkpoints/${encodeURIComponent(id)}/patch`;
  const query = { include_ignored: withIgnored };
  const { blob, isCut } = await getBytes(route, MAX_PATCH_BYTES, { query, signal });
  const whole = await blob.text();
  const [comments] = whole.match(/^(?:# .*\n)*/);
  const paths = [...comments.matchAll(/\): (\w+) (.*)/g)].map(([, status, path]) => ({ status, path }));
  return { text: whole.slice(comments.length), isCut, notShown: named(paths, paths.length) };
}

/** A key without the raw right sees what a model would: one page, within the path policy. */
async function allowedPatch(path, id, withIgnored, signal) {
  const body = { checkpoint: id, format: "patch", include_ignored: withIgnored };
  const { error, data } = await send("POST", `${path}/tools/diff`, { body, signal });
  if (error) throw new Error(error.message);
  const notShown = named(data.not_shown, data.not_shown_count);
  return { text: data.patch, isCut: data.next_offset != null || data.denied > 0, notShown };
}
