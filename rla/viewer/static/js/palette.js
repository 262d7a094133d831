// How each line looks. The first colours are those of `rla plot`.

import { el } from "./dom.js";
import { theme } from "./theme.js";

const COLOURS = {
  light: ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#3b3f46", "#8250df", "#8c6d31", "#7ba315"],
  dark: ["#4da3e8", "#f5803e", "#2fc79b", "#e394c1", "#f0c23c", "#9ad8f7", "#d5d9e0", "#ad8bf5", "#c0a068", "#a6cf45"],
};
const DASHES = [["solid", "solid"], ["6px,3px", "dashed"], ["2px,2px", "dotted"]];

export function lineStyle(index) {
  const colours = COLOURS[theme() === "dark" ? "dark" : "light"];
  const [dash, border] = DASHES[Math.floor(index / colours.length) % DASHES.length];
  return { colour: colours[index % colours.length], dash, border };
}

export function swatch(index) {
  const { colour, border } = lineStyle(index);
  return el("span.swatch", { style: { borderTopColor: colour, borderTopStyle: border } });
}
