// The choice between light, dark and the system's own. early.js applies it to a page that is loading.

import { fill, h, icon } from "../core/dom.js";

const THEMES = ["system", "light", "dark"];

export function themeSwitch() {
  const { dataset } = document.documentElement;
  const element = h("button.button.bare", { type: "button", onclick: next });
  function draw() {
    if (!THEMES.includes(dataset.theme)) dataset.theme = THEMES[0];
    element.title = element.ariaLabel = `Theme: ${dataset.theme}`;
    fill(element, icon(dataset.theme));
  }
  function next() {
    dataset.theme = THEMES[(THEMES.indexOf(dataset.theme) + 1) % THEMES.length];
    localStorage.setItem("toolbay.theme", dataset.theme);
    draw();
  }
  draw();
  return element;
}
