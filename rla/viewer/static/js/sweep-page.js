// One sweep: how far it is, what failed, how each parameter bears on the score, and which setting won.

import { field, select } from "./chart-controls.js";
import { button, changeDetector, el, setOptions } from "./dom.js";
import { emptyState, errorState } from "./notices.js";
import { patch } from "./patch.js";
import { ask, isReport } from "./source.js";
import { sweepCharts } from "./sweep-charts.js";
import { failuresPanel, progressPanel, winnerPanel } from "./sweep-panels.js";
import { trialsTable } from "./sweep-trials.js";
import { theme } from "./theme.js";
import * as view from "./view.js";
import { setText } from "./widgets.js";

export function sweepPage() {
  const bar = controls();
  const [notice, notes, panels] = [el("div.notice", {}, el("p.below.muted", {}, "Reading the sweep…")), el("div.notes", { role: "status" }), el("div")];
  const [charts, trials] = [sweepCharts(), trialsTable()];
  const contents = el("div.contents", { hidden: true }, panels, charts.node, trials.node);
  const [hasChanged, hasNewCharts] = [changeDetector(), changeDetector()];
  let sweep = {};

  async function update() {
    const answer = await ask("sweep", [...view.pick("sweep", "metric"), ["known", sweep.version ?? ""]]);
    sweep = answer.is_known ? { ...sweep, ...answer } : answer;
    if (!hasChanged(sweep.version, sweep.sweeps, sweep.error, location.hash, theme())) return;
    bar.show(sweep);
    contents.hidden = !sweep.trials;
    patch(notice, obstacle(sweep));
    patch(notes, sweep.trials && remarks(sweep).map((text) => el("p", {}, text)));
    if (!sweep.trials) return;
    const columns = el("div.columns", {}, progressPanel(sweep), sweep.search && winnerPanel(sweep));
    patch(panels, columns, sweep.failures.length > 0 && failuresPanel(sweep));
    trials.show(sweep);
    if (hasNewCharts(sweep.version, view.all("logy"), theme())) await charts.show(sweep);
  }

  // A trial can be queued, or fail, without any run changing.
  return { node: el("div.page.scroller.sweep", {}, bar.node, notice, notes, contents), update, isRestless: true, close: charts.close };
}

function controls() {
  const choice = select("Sweep", () => view.set({ sweep: choice.value, find: null }));
  const metric = select("Metric", () => view.set({ metric: metric.value, normalize: null }));
  const metricField = field("Last value of", metric);
  const objective = el("span.muted");
  const log = button("log", () => view.toggle("logy", log.value), { title: "Logarithmic y axis" });
  const toCharts = el("a.button", {}, "Chart its runs");
  const node = el("div.bar", { hidden: true }, field("Sweep", choice), metricField, objective, el("span.spacer"), log, !isReport && toCharts);

  function show({ sweeps = [], name, search, metrics = [], metric: shown, filter }) {
    const pairs = (names) => names.map((each) => [each, each]);
    node.hidden = !sweeps.length;
    setOptions(choice, pairs([...new Set([...sweeps, name])]), name);
    setOptions(metric, pairs(metrics), shown);
    metricField.hidden = !metrics.length;
    setText(objective, search ? `A search for the ${search.direction === "maximize" ? "highest" : "lowest"} ${shown}` : "");
    Object.assign(log, { hidden: !shown, value: shown, ariaPressed: view.all("logy").includes(shown) });
    Object.assign(toCharts, { hidden: !filter, href: view.pageLink(null, { where: filter, task: null, only: null, hide: null }) });
  }

  return { node, show };
}

function obstacle({ error, sweeps }) {
  if (error) return errorState(error);
  if (sweeps.length) return null;
  return emptyState(
    "No sweeps yet",
    "One appears here as soon as it is launched on this root.",
    el("pre", {}, "rla sweep --grid lr=0.1,0.01 --seeds 3 -- python train.py"),
  );
}

function remarks({ notes, trials, search, metric, filter }) {
  const isFiltered = view.get("task") || view.get("where", filter) !== filter;
  const [wanted, hasScores] = [view.get("metric", metric), trials.some((trial) => trial.score !== null)];
  return [
    isFiltered && "The task and the filter do not apply to this page: it shows every trial.",
    !search && metric && wanted !== metric && `These trials have no ${wanted}, so ${metric} is shown.`,
    !search && !hasScores && !trials.some((trial) => trial.status === "finished") && "A trial is drawn once it has finished.",
    ...notes,
  ].filter(Boolean);
}
