// The values of a chart's lines at one x.

import { el, fill } from "./dom.js";
import { rounded } from "./format.js";
import { swatch } from "./palette.js";

const MAX_ROWS = 12;
const GAP = 14;

const node = el("div.tooltip", { hidden: true, role: "status" });
document.body.append(node);

/** The position in rising `values` of the one closest to `wanted`. */
export function nearest(values, wanted) {
  let [low, high] = [0, values.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    [low, high] = values[middle] < wanted ? [middle, high] : [low, middle];
  }
  return wanted - values[low] <= values[high] - wanted ? low : high;
}

/** `distance` tells how far a value is from the mouse. Of many lines, the closest are listed. */
export function showTooltip(lines, xName, x, distance, { left, area }) {
  const points = lines
    .filter((line) => line.x[0] <= x && x <= line.x.at(-1))
    .map((line) => ({ line, at: nearest(line.x, x) }))
    .map((point) => ({ ...point, value: point.line.center[point.at] }));
  if (distance) points.sort((one, other) => distance(one.value) - distance(other.value));
  const closest = distance && points[0];
  const listed = points.slice(0, MAX_ROWS).sort((one, other) => other.value - one.value);
  fill(
    node,
    el("div.muted", {}, `${xName} ${rounded(x, 6)}`),
    el("table", {}, listed.map((point) => row(point, point === closest))),
    points.length > listed.length && el("div.muted", {}, `and ${points.length - listed.length} more`),
  );
  node.hidden = false;
  const fitsRight = left + GAP + node.offsetWidth < innerWidth;
  node.style.left = `${Math.max(fitsRight ? left + GAP : left - GAP - node.offsetWidth, 0)}px`;
  node.style.top = `${Math.max(Math.min(area.y, innerHeight - node.offsetHeight - GAP), 0)}px`;
}

export function hideTooltip() {
  node.hidden = true;
}

function row({ line, at, value }, isClosest) {
  const runs = line.n?.[at] ?? line.runs;
  return el(
    isClosest ? "tr.closest" : "tr",
    {},
    el("td.label", {}, swatch(line.index), line.label),
    el("td.number", {}, rounded(value)),
    el("td.muted", {}, line.low && `${rounded(line.low[at], 3)} to ${rounded(line.high[at], 3)}`),
    el("td.muted", {}, line.runs > 1 && `n=${runs}`),
  );
}
