// One metric of the compared runs, in one chart. A line has the colour of its run's number.

import { carry, carryZoom } from "./carried.js";
import { changeDetector, el, setOptions } from "./dom.js";
import { counted } from "./format.js";
import { errorState } from "./notices.js";
import { patch } from "./patch.js";
import { Plot } from "./plot.js";
import { ask } from "./source.js";
import { theme } from "./theme.js";
import * as view from "./view.js";

/** `refresh` is called when `show` would draw something else. */
export function overlay(refresh) {
  const choice = el("select", { "aria-label": "Metric", onchange: choose });
  const plot = new Plot("The runs' curves. Arrow keys read values; plus, minus and zero zoom.", zoom);
  const [caveat, message] = [el("span.muted"), el("div.message")];
  const node = el("div.overlay", {}, el("div.row", {}, choice, caveat), el("div.stage", {}, plot.node, message));
  const hasChanged = changeDetector();
  let asked, answers;
  let isClosed = false;
  // Not in the address, where the charts' zoom may be along another axis.
  let limits = carryZoom("curve", node, () => limits);
  const [exported] = carry("curve", node, () => [choice.value]);

  function zoom(changes) {
    limits = { ...limits, ...changes };
    refresh();
  }

  function choose() {
    limits.ylim = null;
    view.set({ curve: choice.value });
  }

  /** The first of `metrics` is drawn, unless the view names another. */
  async function show(runs, labels, metrics, version) {
    node.hidden = !metrics.length;
    if (node.hidden) return;
    const metric = [view.get("curve"), choice.value, exported].find((name) => metrics.includes(name)) ?? metrics[0];
    setOptions(choice, metrics.map((name) => [name, name]), metric);
    const questions = runs.map(({ id }) => [["run", id], ["metric", metric], ["xlim", limits.xlim?.join() ?? ""]]);
    const question = JSON.stringify([questions, version]);
    if (question !== asked) answers = await Promise.all(questions.map((entries) => ask("curves", entries)));
    asked = question;
    const axes = { xName: "time-step", ...limits };
    if (isClosed || !hasChanged(answers, labels, axes, theme())) return;
    const lines = answers.flatMap((answer, index) => (answer.lines ?? []).map((line) => ({ ...line, index, label: labels[index] })));
    const error = answers.find((answer) => answer.error)?.error;
    patch(message, error && errorState(error));
    patch(caveat, ["against time-step", ...caveats(answers, axes)].join(" · "));
    await plot.draw(lines, axes);
  }

  function close() {
    isClosed = true;
    plot.close();
  }

  return { node, show, close, highlight: (index) => plot.highlight(index === null ? null : { index }) };
}

function caveats(answers, { xlim, ylim }) {
  const empty = answers.filter((answer) => !answer.lines?.length).length;
  const diverged = answers.filter((answer) => answer.non_finite).length;
  return [
    empty && `no line for ${counted(empty, "run")}`,
    diverged && `NaN or ∞ in ${counted(diverged, "run")}`,
    (xlim || ylim) && "zoomed: double-click to go back",
  ].filter(Boolean);
}
