// A sweep's scores: against each parameter, and for a search in the order of its trials.

import { changeDetector, el, fill } from "./dom.js";
import { counted, rounded } from "./format.js";
import { keyEntry } from "./marks.js";
import { Scatter } from "./scatter.js";
import { KINDS, valueOf } from "./sweep-trials.js";
import { theme } from "./theme.js";
import * as view from "./view.js";
import { setText } from "./widgets.js";

const HELP = "Arrow keys read trials, and Enter opens one's run.";
const TEST_NUDGE = 11;

export function sweepCharts() {
  const [key, grid] = [el("div.row.key"), el("div.grid")];
  const node = el("div", {}, key, grid);
  const hasNewKey = changeDetector();
  let cards = new Map();
  let shown;

  function card(name, title) {
    const scatter = new Scatter(`${title}. ${HELP}`, (point) => tooltip(shown, point.key), (point) => openRun(shown.trials[point.key]));
    const footer = el("footer.muted");
    const figure = el("figure.card", { "data-chart": name }, el("figcaption", {}, el("h3", {}, title)), el("div.stage", {}, scatter.node), footer);
    return { node: figure, scatter, footer, hasChanged: changeDetector() };
  }

  async function show(sweep) {
    shown = sweep;
    const logy = view.all("logy").includes(sweep.metric);
    const subject = `${sweep.name}/${sweep.metric}`;
    const points = pointsOf(sweep);
    const charts = points.length ? chartsOf(sweep, points) : [];
    node.hidden = !charts.length;
    const meanings = meaningsOf(sweep, points);
    if (hasNewKey(meanings, theme())) fill(key, meanings.map((entry) => keyEntry(...entry)));
    arrange(charts);
    const hidden = logy ? points.filter(({ y }) => y !== null && y <= 0).length : 0;
    for (const { title, caption, points: placed, ...axes } of charts) {
      const { scatter, footer, hasChanged } = cards.get(title);
      setText(footer, caption + (hidden ? ` · a log axis hides ${counted(hidden, "trial")} ≤ 0` : ""));
      if (hasChanged(placed, axes, subject, logy, theme())) await scatter.draw(placed, { ...axes, subject, logy });
    }
  }

  /** A chart that stays keeps its zoom and the keyboard's focus. */
  function arrange(charts) {
    const earlier = cards;
    cards = new Map(charts.map(({ name, title }) => [title, earlier.get(title) ?? card(name, title)]));
    for (const [title, { scatter }] of earlier) if (!cards.has(title)) scatter.close();
    if (`${[...earlier.keys()]}` !== `${[...cards.keys()]}`) fill(grid, [...cards.values()].map((each) => each.node));
  }

  return { node, show, close: () => arrange([]) };
}

/** Without their x. The `key` is the trial's place in the sweep. */
function pointsOf({ trials }) {
  const point = (trial, key) => ({ key, y: trial.score, shape: shapeOf(trial) });
  return trials.map(point).filter(({ y, shape }) => y !== null || shape === "bad");
}

function shapeOf(trial) {
  if (trial.is_bad) return "bad";
  if (!trial.is_of_winner) return "trial";
  return trial.kind === "test" ? "test" : "winner";
}

function meaningsOf({ search, trials }, points) {
  const best = search?.winner?.is_chosen ? "winner" : "leader";
  const hasEarlierWinner = trials.some((trial) => trial.kind === "test" && !trial.is_of_winner);
  const other = hasEarlierWinner ? "Tuning trial, or an earlier winner's test" : "Tuning trial";
  const meanings = {
    trial: search ? other : "Finished trial",
    winner: `The ${best} on a tuning seed`,
    test: `The ${best} on a test seed, drawn beside its values`,
    bad: "Bad trial, without a score",
  };
  return Object.entries(meanings).filter(([shape]) => points.some((point) => point.shape === shape));
}

function chartsOf(sweep, points) {
  const charts = sweep.parameters.map((parameter) => ({
    name: parameter.name,
    title: `${sweep.metric || "Trials"} against ${parameter.name}`,
    caption: parameter.name + (parameter.scale === "log" ? ", on a log axis" : ""),
    scale: parameter.scale,
    labels: parameter.scale === "category" ? parameter.labels : null,
    points: points.map((point) => ({ ...point, ...placeOf(parameter, point) })),
  }));
  return sweep.search ? [history(sweep, points), ...charts] : charts;
}

/** Test seeds stand just right of the winner's tuning seeds. Within a category all are spread, so that equal scores show. */
function placeOf({ scale, places, of_trials: ofTrials }, { key, shape }) {
  const place = places[ofTrials[key]];
  if (scale !== "category") return { x: place, nudge: shape === "test" ? TEST_NUDGE : 0 };
  const scattered = ((key * 0.618) % 1) - 0.5;
  return { x: place + (shape === "test" ? 0.3 + 0.1 * scattered : 0.35 * scattered) };
}

function history({ search, trials }, points) {
  const better = search.direction === "maximize" ? Math.max : Math.min;
  const numbered = points.map((point) => ({ ...point, x: point.key + 1 }));
  let best;
  const steps = numbered.filter(({ key, y }) => y !== null && trials[key].kind !== "test").map(({ x, y }) => ({ x, y: (best = better(best ?? y, y)) }));
  const caption = "trial · the best single score is partly luck";
  return { name: "", title: "Best score so far", caption, scale: "linear", points: numbered, steps };
}

function tooltip(sweep, place) {
  const trial = sweep.trials[place];
  const row = (name, value) => el("tr", {}, el("td.label.muted", {}, name), el("td.label", {}, value));
  return [
    el("div.muted", {}, [`trial ${trial.id}`, KINDS[trial.kind]].filter(Boolean).join(", ")),
    el(
      "table",
      {},
      trial.is_bad ? row("bad", trial.cause) : row(sweep.metric, el("b", {}, rounded(trial.score, 6))),
      sweep.parameters.map((parameter) => row(parameter.name, valueOf(parameter, place))),
      trial.seed && row("seed", trial.seed),
    ),
    !trial.run && el("div.muted", {}, "It has no run to open."),
  ];
}

function openRun({ run }) {
  if (run) location.hash = view.pageLink("run", { run });
}
