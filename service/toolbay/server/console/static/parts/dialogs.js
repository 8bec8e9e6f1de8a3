// Modal dialogs. The browser's own element holds the focus, closes on Escape and gives the focus back.

import { fill, h } from "../core/dom.js";
import { notice } from "./controls.js";

/**
 * Asks, and on a yes runs `action` with the form's data. A failure is shown in the dialog, which keeps what was
 * typed. With no action it only tells.
 */
export function dialog({ title, text, content, verb, tone = "primary", action }) {
  const fault = h("div", { role: "alert" });
  const close = () => element.close();
  const cancel = h("button.button", { type: "button", onclick: close }, action ? "Cancel" : "Done");
  const submit = action && h("button.button", { "data-tone": tone }, verb);
  const form = h("form", { onsubmit }, h("h2", title), text && h("p.muted", text), content, fault);
  form.append(h("div.actions", cancel, submit));
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, form);

  async function onsubmit(event) {
    event.preventDefault();
    if (!action || submit.ariaBusy) return;
    submit.ariaBusy = "true";
    try {
      await action(new FormData(form));
      close();
    } catch (error) {
      fill(fault, notice("bad", error.message));
    } finally {
      submit.ariaBusy = null;
    }
  }

  // Inside the view, so that it goes when the view does, or the key.
  document.querySelector("main").append(element);
  element.showModal();
}
