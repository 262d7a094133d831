// The charts of all selected runs.

import { axisControls, groupingControls, summaryCaption } from "./chart-controls.js";
import { ChartGrid } from "./chart-grid.js";
import { el, fill } from "./dom.js";
import { legend } from "./legend.js";
import { errorState, noRuns, resetLink } from "./notices.js";
import { ask } from "./source.js";
import * as view from "./view.js";

const SELECTION = ["task", "where", "by", "each"];

export function chartsPage() {
  const grid = new ChartGrid(() => view.pick(...SELECTION, "hide"));
  const parts = [groupingControls(), axisControls(), legend((line) => grid.highlight(line))];
  const content = el("div.split", { hidden: true }, el("aside", {}, parts.map((part) => part.node)), grid.node);
  const notice = el("div.notice");

  async function update(root, version) {
    const overview = await ask("overview", view.pick(...SELECTION));
    content.hidden = !overview.count;
    if (overview.error) return fill(notice, errorState(overview.error), resetLink("Reset the view"));
    if (!overview.count) return fill(notice, noRuns(root, view.pick("task", "where").length));
    fill(notice);
    for (const part of parts) part.update(overview);
    grid.show(overview, version, summaryCaption(overview));
  }

  return { node: el("div.page", {}, notice, content), update, settled: grid.load, close: () => grid.close() };
}
