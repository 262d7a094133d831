// One score per run, compared between the groups: the page of `rla compare`.

import { explanation, field, groupByField, latestBox, numberBox, partingField, select } from "./chart-controls.js";
import { button, changeDetector, el, fill, setOptions } from "./dom.js";
import { frame, notes } from "./frame.js";
import { legend } from "./legend.js";
import { colourEntries, withStyles } from "./palette.js";
import { exported } from "./report.js";
import { copyCommand } from "./saving.js";
import { scoreCards } from "./score-cards.js";
import { ask, isReport } from "./source.js";
import * as view from "./view.js";
import { setText } from "./widgets.js";

const REDUCTIONS = [["last", "Last value"], ["max", "Highest"], ["min", "Lowest"], ["mean", "Mean"], ["auc", "Area (AUC)"]];

const entries = () => [...view.selection(), ...view.pick("hide", "metric", "pin", "search", "env", "reduce", "last", "at", "normalize", "target")];

export function scoresPage() {
  let colours = [];
  const asOnScreen = () => [...entries(), ...colours];
  const cards = scoreCards(asOnScreen);
  // A report's scores are fixed, whatever its reader hides in the charts.
  const groups = legend(cards.highlight, "group", isReport ? () => exported.getAll("hide") : undefined);
  const grouping = [groupByField(), partingField("env", "Environment"), explanation("env"), latestBox()];
  const controls = [scoreControls(), ...grouping, normalizing(), groups];
  const [caption, remarks] = [el("span.muted"), notes()];
  const copy = !isReport && button("Copy as command", () => copyCommand("compare_command", asOnScreen()));
  const body = el("div.charts.scores", {}, el("div.bar", {}, caption, el("span.spacer"), copy), remarks.node, cards.node);
  const page = frame([{ node: el("fieldset.sections", { disabled: isReport }, controls.map((part) => part.node)) }], body);
  const hasNewQuestion = changeDetector();

  async function update(root) {
    // The bootstrap may take a while, and meanwhile the numbers are those of another question.
    body.ariaBusy = hasNewQuestion(entries());
    const answer = await ask("scores", entries());
    body.ariaBusy = false;
    if (!page.show(answer, root)) return;
    const overview = { ...answer, lines: withStyles(answer.lines) };
    colours = colourEntries(overview.lines);
    for (const part of controls) part.update(overview);
    remarks.update(overview, overview.warnings);
    setText(caption, overview.problem ? "" : captionOf(overview));
    await cards.show(overview);
  }

  return { node: page.node, update, close: cards.close };
}

function scoreControls() {
  const metric = select("Metric", () => view.set({ metric: metric.value, normalize: null }));
  const reduce = select("Score", () => view.set({ reduce: reduce.value, last: null }));
  const last = numberBox("last", "Last values", { placeholder: "1" });
  const at = numberBox("at", "As of step", { placeholder: "the end", className: "" });
  const lastField = field("Average of", last.node, el("span.name", {}, "last values"));

  function update(overview) {
    setOptions(metric, overview.metrics.map((name) => [name, name]), overview.metric);
    setOptions(reduce, REDUCTIONS, view.get("reduce", "last"));
    lastField.hidden = view.get("reduce", "last") !== "last";
    last.update();
    at.update();
  }

  return { node: el("div.controls", {}, field("Metric", metric), field("Score", reduce), lastField, field("As of step", at.node)), update };
}

/** The URL holds `normalize=low,high,environment` for each that has both, also while a filter leaves it out. */
function normalizing() {
  const rows = el("div.ranges");
  const target = numberBox("target", "Target", { placeholder: "1", title: "From which the optimality gap is measured" });
  const hint = el("p.explanation");
  const node = el("details", { open: view.pick("normalize", "target").length > 0 }, el("summary", {}, "Normalise"));
  node.append(el("div.controls", {}, hint, rows, field("Target", target.node)));
  const hasChanged = changeDetector();
  let boxes = [];
  let metric;

  const typed = () => boxes.map(({ name, low, high }) => [low.value.trim(), high.value.trim(), name]);
  const isComplete = () => typed().every(([low, high]) => low && high);

  /** As `typed`. None if they are those of a metric that these runs lack. */
  function stored() {
    const entries = view.get("metric", metric) === metric ? view.all("normalize") : [];
    return entries.map((text) => text.split(",")).map(([low, high, ...name]) => [low, high, name.join()]);
  }

  function apply() {
    const names = boxes.map(({ name }) => name);
    const given = [...stored().filter(([, , name]) => !names.includes(name)), ...typed().filter(([low, high]) => low && high)];
    // So that the answer leaves alone what is being typed next.
    hasChanged(names, metric, given);
    // With the metric, which a filter could otherwise change under the ranges.
    if (`${given}` !== `${stored()}`) view.set({ metric, normalize: given.map((parts) => parts.join()) });
    explain();
  }

  function explain() {
    setText(hint, `The scores that count as 0 and 1.${isComplete() ? "" : " They apply once all are given."}`);
  }

  function update({ environment_names: names, metric: shown }) {
    metric = shown;
    if (hasChanged(names, metric, stored())) {
      const given = new Map(stored().map(([low, high, name]) => [name, [low, high]]));
      const box = (name, end) =>
        el("input.short", { value: given.get(name)?.[end] ?? "", inputMode: "decimal", onchange: apply, "aria-label": `${end} in ${name}` });
      boxes = names.map((name) => ({ name, low: box(name, 0), high: box(name, 1) }));
      fill(rows, boxes.map(({ name, low, high }) => [el("span", { title: name }, name), low, high]));
    }
    explain();
    target.update();
  }

  return { node, update };
}

function captionOf({ metric, is_normalized: isNormalized }) {
  const [reduce, last, at] = [view.get("reduce", "last"), view.get("last", "1"), view.get("at")];
  const words = { last: last === "1" ? "last value" : `mean of the last ${last} values`, max: "highest value", min: "lowest value", mean: "mean", auc: "area under the curve, per step," };
  const score = `${words[reduce]} of ${metric}${at && ` as of step ${at}`}${isNormalized ? ", normalised" : ""}`;
  return `A run's score is its ${score}. Higher counts as better. In brackets: 95% stratified bootstrap intervals.`;
}
