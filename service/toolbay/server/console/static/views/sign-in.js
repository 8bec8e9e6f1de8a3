// Asks for an API key.

import { credentials, get, urlOf } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { field, notice } from "../parts/controls.js";

export function signIn(enter, reason) {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const submit = h("button.button", { "data-tone": "primary" }, "Sign in");
  const fault = h("div", { role: "alert" }, reason && notice("warn", reason));

  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaBusy) return;
    submit.ariaBusy = "true";
    try {
      const key = input.value.trim();
      if (!/^[ -~]+$/.test(key)) throw new Error("That is not a key: a key is plain ASCII text.");
      const me = await get("/v1/me", { key });
      if (me.session_id) throw new Error("That is a session token. The console needs an API key.");
      credentials.keep(key);
      enter(me);
    } catch (error) {
      fill(fault, notice("bad", error.message));
      input.select();
    } finally {
      submit.ariaBusy = null;
    }
  }

  return h(
    "main.sign-in",
    h(
      "form",
      { onsubmit },
      h("img", { src: urlOf("/console/icon.svg"), alt: "" }),
      h("h1", "Sign in to Toolbay"),
      field("API key", input),
      fault,
      submit,
      h(
        "p.muted",
        "The server printed its first key when it first started, unless ",
        h("code", "TOOLBAY_API_KEY"),
        " set one. The key is kept in this tab only.",
      ),
    ),
  );
}
