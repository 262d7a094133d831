// The values of a chart's lines at one x.

import { el, fill } from "./dom.js";
import { rounded } from "./format.js";
import { swatch } from "./palette.js";
import { digitsApart } from "./spelling.js";

const MAX_ROWS = 12;
const GAP = 14;
// shortening.py relies on these.
const [VALUE_DIGITS, RANGE_DIGITS] = [4, 3];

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

/** What is drawn at `x`, which may lie between two of the line's points. Null where the line is not. */
function pointOf(line, x) {
  const closest = nearest(line.x, x);
  const before = line.x[closest] > x ? closest - 1 : closest;
  const after = line.x[closest] < x ? closest + 1 : closest;
  const isBetween = before !== after;
  if (before < 0 || after >= line.x.length || (isBetween && line.breaks?.includes(after))) return null;
  const share = isBetween && !line.isStepped ? (x - line.x[before]) / (line.x[after] - line.x[before]) : 0;
  const read = (values) => values && values[before] + share * (values[after] - values[before]);
  const runs = line.n ? Math.min(line.n[before], line.n[after]) : line.runs;
  const range = line.low ? [read(line.low), read(line.high)] : line.lowest && [line.lowest[closest], line.highest[closest]];
  return { line, value: read(line.center), range, runs };
}

/** `distance` tells how far a value is from the mouse. Of many lines, the closest are listed. */
export function showTooltip(lines, xName, x, distance, { left, area }) {
  const points = lines.map((line) => pointOf(line, x)).filter(Boolean);
  if (distance) points.sort((one, other) => distance(one.value) - distance(other.value));
  const closest = distance && points[0];
  const listed = points.slice(0, MAX_ROWS).sort((one, other) => other.value - one.value);
  const digitsOf = digitsApart(points.map(({ value }) => value), VALUE_DIGITS);
  showBeside(
    left,
    area.y,
    el("div.muted", {}, `${xName} ${rounded(x, 6)}`),
    el("table", {}, listed.map((point) => row(point, point === closest, digitsOf(point.value)))),
    points.length > listed.length && el("div.muted", {}, `and ${points.length - listed.length} more`),
  );
}

/** Any content, to the right of `left` if it fits there. */
export function showBeside(left, top, ...content) {
  fill(node, content);
  node.hidden = false;
  const fitsRight = left + GAP + node.offsetWidth < innerWidth;
  node.style.left = `${Math.max(fitsRight ? left + GAP : left - GAP - node.offsetWidth, 0)}px`;
  node.style.top = `${Math.max(Math.min(top, innerHeight - node.offsetHeight - GAP), 0)}px`;
}

export function hideTooltip() {
  node.hidden = true;
}

function row({ line, value, range, runs }, isClosest, digits) {
  const rangeDigits = digits > VALUE_DIGITS ? digits : RANGE_DIGITS;
  return el(
    isClosest ? "tr.closest" : "tr",
    {},
    el("td.label", {}, swatch(line.index), line.label),
    el("td.number", {}, rounded(value, digits)),
    el("td.muted", {}, range && range.map((end) => rounded(end, rangeDigits)).join(" to ")),
    el("td.muted", {}, line.runs > 1 && `n=${runs}`),
  );
}
