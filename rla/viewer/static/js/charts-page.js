// The charts of all selected runs.

import { axisControls, commonRangeBox, groupingControls, summaryCaption } from "./chart-controls.js";
import { ChartGrid } from "./chart-grid.js";
import { frame, notes } from "./frame.js";
import { legend } from "./legend.js";
import { withStyles } from "./palette.js";
import { ask } from "./source.js";
import * as view from "./view.js";

function selection() {
  // The star leaves it to the server to find the environment.
  const [panel = ["panel", "*"]] = view.pick("panel");
  return [...view.selection(), ...view.pick("each"), panel];
}

export function chartsPage() {
  const lines = legend((line) => grid.highlight(line));
  const grid = new ChartGrid(() => [...selection(), ...view.pick("hide")], lines.showCounts);
  const controls = [groupingControls(), axisControls(), commonRangeBox(), lines];
  const page = frame(controls, grid.node);
  const remarks = notes();
  grid.grid.before(remarks.node);

  async function update(root, version) {
    const answer = await ask("overview", [...selection(), ...view.pick("x", "hide")]);
    if (!page.show(answer, root)) return;
    const overview = { ...answer, lines: withStyles(answer.lines) };
    for (const part of controls) part.update(overview);
    remarks.update(overview, overview.warnings);
    grid.show(overview, version, summaryCaption(overview));
  }

  return { node: page.node, update, settled: grid.load, close: () => grid.close() };
}
