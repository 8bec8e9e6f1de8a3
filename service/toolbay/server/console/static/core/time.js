// Moments, as a distance from now that keeps up with the clock.

import { h } from "./dom.js";

const UNITS = [
  ["y", 365 * 86_400],
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export function moment(value) {
  const date = new Date(value);
  if (Number.isNaN(date.getTime())) return "–"; // A sandbox may give a file any time.
  return h("time.relative", { datetime: date.toISOString(), title: date.toLocaleString() }, distance(date));
}

export function clockTime(value) {
  const date = new Date(value);
  return h("time", { datetime: value, title: date.toLocaleString() }, date.toLocaleTimeString("en-GB"));
}

export function keepTimesFresh(signal) {
  const timer = setInterval(() => {
    for (const time of document.querySelectorAll("time.relative")) {
      const text = distance(new Date(time.dateTime));
      if (time.textContent !== text) time.textContent = text;
    }
  }, 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
}

function distance(date) {
  const ahead = (date - Date.now()) / 1000;
  if (ahead < 1 && ahead > -10) return "just now";
  const [unit, size] = UNITS.find(([, size]) => Math.abs(ahead) >= size);
  const amount = `${Math.floor(Math.abs(ahead) / size)} ${unit}`;
  return ahead > 0 ? `in ${amount}` : `${amount} ago`;
}
