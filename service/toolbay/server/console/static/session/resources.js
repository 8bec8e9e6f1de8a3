// Charts of what a session uses.

import { h, refill } from "../core/dom.js";
import { MIB, bytes, mebibytes, number, percent } from "../core/format.js";
import { poll } from "../core/polling.js";
import { measureDisk, samplesOf, takeSample } from "../core/samples.js";
import { sparkline, statCard } from "../parts/charts.js";

const CHARTS = [
  { label: "CPU", name: "cpus", floor: 0.25, limit: "cpus", format: percent, formatLimit: percent },
  {
    label: "Memory",
    name: "memory_bytes",
    floor: 64 * MIB,
    limit: "memory_mb",
    format: bytes,
    formatLimit: mebibytes,
  },
  { label: "Processes", name: "pids", floor: 16, limit: "pids", format: number, formatLimit: number },
  {
    label: "Disk",
    name: "disk_bytes",
    floor: 16 * MIB,
    limit: "disk_mb",
    format: bytes,
    formatLimit: mebibytes,
  },
];

export function resourceCharts(id, signal) {
  const element = h("div.stats.resources", { role: "group", "aria-label": "Resources" });
  const draw = () =>
    refill(
      element,
      CHARTS.map((chart) => card(chart, samplesOf(id))),
    );
  draw();
  poll(() => takeSample(id, signal).then(draw), 2000, signal);
  poll(() => measureDisk(id, signal), 20_000, signal);
  return element;
}

function card({ label, name, floor, limit, format, formatLimit }, samples) {
  const latest = samples.at(-1);
  const value = latest?.[name] == null ? "–" : format(latest[name]);
  const element = statCard(
    label,
    value,
    latest?.limits && `of ${formatLimit(latest.limits[limit])}`,
    sparkline(samples, name, floor),
  );
  if (samples.some((sample) => sample[name]))
    element.title = `Peak: ${format(Math.max(...samples.map((sample) => sample[name])))}`;
  return element;
}
