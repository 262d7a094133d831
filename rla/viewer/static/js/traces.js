// Lines as the chart library takes them. It gets numbers and colours only: it would read text as markup.

import { lineStyle } from "./palette.js";

/** Bands first, so that none covers a line. */
export function traces(lines, isLogY) {
  const banded = lines.filter((line) => line.low);
  return [
    ...banded.map((line) => band(line, isLogY, banded.length <= 6 ? "2e" : "1a")),
    ...lines.flatMap((line) => strokes(line, lines.length <= 12 ? 1.7 : 1.1)),
  ];
}

/** The class that the library gives to the elements of a line's traces starts with this. */
export const traceClass = (line) => `traceline${line.index}_`;

function trace(line, part, properties) {
  return { type: "scatter", mode: "lines", uid: `line${line.index}_${part}`, hoverinfo: "skip", ...properties };
}

function band(line, isLogY, alpha) {
  // A log axis has no place for a band that reaches below zero.
  const floor = isLogY ? Math.min(...[...line.low, ...line.center].filter((value) => value > 0)) : -Infinity;
  return trace(line, "band", {
    x: [...line.x, ...line.x.toReversed()],
    y: [...line.high, ...line.low.toReversed()].map((value) => Math.max(value, floor)),
    fill: "toself",
    fillcolor: lineStyle(line.index).colour + alpha,
    line: { width: 0 },
  });
}

/** As in `rla plot`, a line is faint where only some of its runs have got to. */
function strokes(line, width) {
  const { colour, dash } = lineStyle(line.index);
  const full = line.n ? line.center.map((value, at) => (line.n[at] === line.runs ? value : null)) : line.center;
  const isPoint = full.filter((value) => value !== null).length === 1;
  const stroke = { color: colour, dash, width };
  const faint = { x: line.x, y: line.center, line: { ...stroke, color: `${colour}80`, width: 1.1 } };
  return [
    ...(line.n ? [trace(line, "faint", faint)] : []),
    trace(line, "full", { x: line.x, y: full, line: stroke, mode: isPoint ? "lines+markers" : "lines" }),
  ];
}
