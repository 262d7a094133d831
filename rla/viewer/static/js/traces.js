// Lines as the chart library takes them. It gets numbers and colours only: it would read text as markup.

import { lineStyle } from "./palette.js";

const DOT_SIZE = 6;

/** Bands first, so that none covers a line. */
export function traces(lines, isLogY) {
  const banded = lines.filter((line) => line.low);
  const averaged = lines.filter((line) => line.lowest);
  return [
    ...averaged.map((line) => extremes(line, isLogY, averaged.length > 3)),
    ...banded.map((line) => area(line, "band", [line.low, line.high], isLogY, banded.length <= 6 ? "2e" : "1a")),
    ...lines.flatMap((line) => strokes(line, lines.length <= 12 ? 1.7 : 1.1)),
  ];
}

/** The class that the library gives to the elements of a line's traces starts with this. */
export const traceClass = (line) => `traceline${line.index}_`;

function trace(line, part, properties) {
  return { type: "scatter", mode: "lines", uid: `line${line.index}_${part}`, hoverinfo: "skip", ...properties };
}

/** `values`, one for each of the line's points, cut where no run spans the gap. */
function pieces(line, values) {
  const starts = [0, ...(line.breaks ?? [])];
  return starts.map((start, at) => values.slice(start, starts[at + 1]));
}

/** The library lifts its pen at a null. */
const joined = (parts) => parts.flatMap((part, at) => (at ? [null, ...part] : part));

/** With an outline, since a spike is too narrow for its fill to be seen. */
function extremes(line, isLogY, isCrowded) {
  const outline = { width: 0.7, color: lineStyle(line.index).colour + (isCrowded ? "28" : "48") };
  return { ...area(line, "extremes", [line.lowest, line.highest], isLogY, isCrowded ? "10" : "24"), line: outline };
}

function area(line, part, [low, high], isLogY, alpha) {
  // A log axis has no place for a band that reaches below zero.
  const floor = isLogY ? Math.min(...[...low, ...line.center].filter((value) => value > 0)) : -Infinity;
  const sideways = (values) => (line.isStepped ? values.flatMap((value) => [value, value]).slice(1) : values);
  const upright = (values) => (line.isStepped ? values.flatMap((value) => [value, value]).slice(0, -1) : values);
  const [lows, highs] = [low, high].map((values) => pieces(line, values.map((value) => Math.max(value, floor))).map(upright));
  return trace(line, part, {
    x: joined(pieces(line, line.x).map(sideways).map((xs) => [...xs, ...xs.toReversed()])),
    y: joined(highs.map((ys, at) => [...ys, ...lows[at].toReversed()])),
    fill: "toself",
    fillcolor: lineStyle(line.index).colour + alpha,
    line: { width: 0 },
  });
}

/** As in `rla plot`, a line is faint where only some of its runs have got to. */
function strokes(line, width) {
  const { colour, dash } = lineStyle(line.index);
  const style = { color: colour, dash, width, shape: line.isStepped ? "hv" : "linear" };
  if (!line.n) return [stroke(line, "full", line.center, style)];
  const full = line.center.map((value, at) => (line.n[at] === line.runs ? value : null));
  return [stroke(line, "faint", line.center, { ...style, color: `${colour}80`, width: 1.1 }), stroke(line, "full", full, style)];
}

/** A point that joins no other is a dot. */
function stroke(line, part, values, style) {
  const y = joined(pieces(line, values));
  const isAlone = y.map((value, at) => value !== null && (y[at - 1] ?? y[at + 1] ?? null) === null);
  const marker = { color: style.color, opacity: 1, line: { width: 0 }, size: isAlone.map((is) => (is ? DOT_SIZE : 0)) };
  const dots = isAlone.includes(true) && { mode: "lines+markers", marker };
  const whiskers = dots && line.low && { error_y: bars(line, style.color) };
  return trace(line, part, { x: joined(pieces(line, line.x)), y, line: style, ...dots, ...whiskers });
}

/** The band of a piece that has one point, and so no width. */
function bars(line, color) {
  const lengths = (ends) => {
    const distances = pieces(line, ends.map((end, at) => Math.abs(end - line.center[at])));
    return joined(distances.map((piece) => (piece.length === 1 ? piece : piece.map(() => 0))));
  };
  return { type: "data", symmetric: false, array: lengths(line.high), arrayminus: lengths(line.low), color, width: 0, thickness: 1.5 };
}
