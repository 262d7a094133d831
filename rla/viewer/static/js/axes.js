// The chart library, and the axes that it draws for every kind of chart.

import { report } from "./report.js";
import { themeColour } from "./theme.js";

export const MARGIN = { l: 52, r: 14, t: 6, b: 24 };
// In pixels, what a tick's label needs along each axis.
export const LABEL_ROOM = { x: 38, y: 18 };
const MAX_TICKS = 7;
export const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false, showAxisRangeEntryBoxes: false };

export const library = new Promise((resolve) => {
  // A report has unpacked it by now.
  if (report || window.Plotly) resolve(window.Plotly);
  else document.getElementById("chart-library").addEventListener("load", () => resolve(window.Plotly));
});

/** What every chart in this `node` has in its layout. */
export function baseLayout(node) {
  return {
    width: node.clientWidth,
    height: node.clientHeight,
    margin: MARGIN,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(node).fontFamily, size: 11, color: themeColour("muted") },
    showlegend: false,
    hovermode: false,
  };
}

/** Between an axis' values and shares of its length, from 0 to 1. Null before the first drawing. */
export function scaleOf(canvas, name) {
  const axis = canvas.layout?.[`${name}axis`];
  if (!axis?.range) return null;
  const [low, high] = axis.range;
  const [forward, back] = axis.type === "log" ? [Math.log10, (value) => 10 ** value] : [Number, Number];
  return { share: (value) => (forward(value) - low) / (high - low), value: (share) => back(low + share * (high - low)) };
}

/** The library would label up to nine ticks in a decade, however short that is. `room` is in labels. */
export function logTicks(decades, room) {
  // From here on, at least two of 1, 2 and 5 are on the axis. Below, ticks are evenly spaced numbers.
  if (decades < Math.log10(5)) return { nticks: Math.min(Math.max(Math.floor(room / 2), 3), MAX_TICKS) };
  if (decades <= 3 && (room / decades) * Math.log10(2) >= 1) return { dtick: "D2" };
  return { dtick: Math.ceil(decades / Math.min(Math.max(room, 1), MAX_TICKS)) };
}

export function axis(isLog, limits, exponentformat) {
  const range = limits && isLog ? limits.map(Math.log10) : limits && [...limits];
  return {
    type: isLog ? "log" : "linear",
    ...(range?.every(Number.isFinite) ? { range } : { autorange: true }),
    gridcolor: themeColour("grid"),
    zeroline: false,
    ticklabelstandoff: 3,
    automargin: false,
    minorloglabels: "complete",
    exponentformat,
    nticks: MAX_TICKS,
  };
}
