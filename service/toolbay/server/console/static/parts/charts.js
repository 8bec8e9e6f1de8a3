// A line over time, and a bar of use against a limit.

import { h, svg } from "../core/dom.js";

const WIDTH = 200;
const HEIGHT = 40;
const LEAST_SPAN_MS = 20_000;

/** Plots one figure of the samples from zero to its peak, or to `floor` if that is more, so noise stays flat. */
export function sparkline(samples, name, floor) {
  const known = samples.filter((sample) => sample[name] != null);
  const chart = svg("svg.spark", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" });
  chart.ariaHidden = "true";
  if (known.length < 2) return chart;
  const end = samples.at(-1).at;
  const span = Math.max(end - samples[0].at, LEAST_SPAN_MS);
  const top = Math.max(floor, ...known.map((sample) => sample[name] * 1.15));
  const x = (sample) => (WIDTH * (1 - (end - sample.at) / span)).toFixed(1);
  const y = (sample) => ((HEIGHT - 1) * (1 - sample[name] / top)).toFixed(1);
  for (const run of runsOf(samples, name)) {
    const line = run.map((sample) => `${x(sample)},${y(sample)}`).join(" ");
    const area = `${x(run[0])},${HEIGHT} ${line} ${x(run.at(-1))},${HEIGHT}`;
    chart.append(svg("polygon", { points: area }), svg("polyline", { points: line }));
  }
  return chart;
}

/** A stop leaves a gap in the line. */
function runsOf(samples, name) {
  const runs = [[]];
  for (const sample of samples) {
    if (sample[name] == null) runs.push([]);
    else runs.at(-1).push(sample);
  }
  return runs.filter((run) => run.length > 1);
}

export function meter(label, used, limit) {
  if (limit == null) return null;
  const share = limit ? Math.min(used / limit, 1) : 1;
  const attributes = {
    role: "meter",
    "aria-label": label,
    "aria-valuenow": Math.round(share * 100),
    "data-tone": share >= 1 ? "bad" : share >= 0.8 ? "warn" : "accent",
  };
  return h("div.meter", attributes, h("div", { style: { width: `${share * 100}%` } }));
}

export const statCard = (label, value, aside, picture) =>
  h("div.stat", h("div.label", label), h("div.figure", h("strong", value), h("span.muted", aside)), picture);
