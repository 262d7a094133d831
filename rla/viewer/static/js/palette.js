// How each line looks, for as long as the page is open. The first colours are those of `rla plot`.

import { carry } from "./carried.js";
import { el } from "./dom.js";
import { theme } from "./theme.js";

const COLOURS = {
  light: ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#3b3f46", "#8250df", "#8c6d31", "#7ba315"],
  dark: ["#4da3e8", "#f5803e", "#2fc79b", "#e394c1", "#f0c23c", "#9ad8f7", "#d5d9e0", "#ad8bf5", "#c0a068", "#a6cf45"],
};
const DASHES = [["solid", "solid"], ["6px,3px", "dashed"], ["2px,2px", "dotted"]];

// By a line's key, and by its anchor.
const remembered = new Map();
let latest = [];

for (const text of carry("style", document.body, () => latest.map(({ key, index }) => `${key},${index}`))) {
  const [key, index] = text.split(",");
  remembered.set(key, Number(index));
}

/**
 * The lines, each with the `index` of its style. One that was drawn before keeps it. The others take the free
 * ones, oldest first, so that a run which starts later moves no colour even if the page is loaded again.
 */
export function withStyles(lines) {
  const oldestFirst = lines.toSorted((one, other) => one.since.localeCompare(other.since));
  const room = Math.max(lines.length, COLOURS.light.length);
  const free = new Set(Array(room).keys());
  const indices = new Map();
  for (const wanted of [(line) => remembered.get(line.key), (line) => remembered.get(line.anchor), () => Math.min(...free)]) {
    for (const line of oldestFirst) {
      const index = wanted(line);
      if (!indices.has(line) && free.delete(index)) indices.set(line, index);
    }
  }
  for (const [line, index] of indices) remembered.set(line.key, index).set(line.anchor, index);
  latest = lines.map((line) => ({ ...line, index: indices.get(line) }));
  return latest;
}

/** For a saved figure or a command. Paper is white, whatever the theme. */
export function colourEntries(lines) {
  return lines.map(({ key, index }) => ["color", `${key},${COLOURS.light[index % COLOURS.light.length]}`]);
}

export function lineStyle(index) {
  const colours = COLOURS[theme() === "dark" ? "dark" : "light"];
  const [dash, border] = DASHES[Math.floor(index / colours.length) % DASHES.length];
  return { colour: colours[index % colours.length], dash, border };
}

export function swatch(index) {
  const { colour, border } = lineStyle(index);
  return el("span.swatch", { style: { borderTopColor: colour, borderTopStyle: border } });
}
