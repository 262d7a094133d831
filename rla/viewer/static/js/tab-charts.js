// One run's metrics.

import { axisControls } from "./chart-controls.js";
import { ChartGrid } from "./chart-grid.js";

export function chartsTab(run) {
  const grid = new ChartGrid(() => [["run", run]]);
  const controls = axisControls();
  grid.caption.after(controls.node);

  function show(overview, version) {
    controls.update(overview);
    grid.show(overview, version);
  }

  return { node: grid.node, question: "overview", show, close: () => grid.close() };
}
