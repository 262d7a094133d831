// The table of a sweep's trials.

import { carry } from "./carried.js";
import { button, el, setValue } from "./dom.js";
import { counted, rounded } from "./format.js";
import { patch } from "./patch.js";
import { roundedApart } from "./spelling.js";
import * as view from "./view.js";
import { runLink, statusBadge } from "./widgets.js";

const PAGE_SIZE = 100;

export const KINDS = { explore: "exploring", race: "racing", test: "testing" };

/** The value that the trial at this place has. */
export const valueOf = (parameter, place) => parameter.labels[parameter.of_trials[place]] ?? "–";

export function trialLink({ id, run }) {
  const label = el("span.trial-id", {}, id);
  return run ? runLink(run, label) : label;
}

export function trialsTable() {
  const search = el("input", {
    type: "search",
    id: "search",
    spellcheck: false,
    "aria-label": "Search trials",
    placeholder: "Search, such as failed or lr=0.1",
    oninput: () => view.set({ find: search.value }, { replace: true }),
  });
  const [count, body] = [el("span.muted"), el("div.listed")];
  const node = el("section.panel.trials", {}, el("h2", {}, "Trials"), el("div.row", {}, search, count), body);
  let limit = Number(carry("trials", node, () => [limit])[0] ?? PAGE_SIZE);

  function show(sweep) {
    setValue(search, view.get("find"));
    const found = inOrder(sweep, searched(sweep, view.get("find")));
    const left = found.length - limit;
    const more = button(`Show more (${rounded(left)} left)`, () => ((limit += PAGE_SIZE * 4), show(sweep)));
    const share = found.length < sweep.trials.length ? `${rounded(found.length)} of ` : "";
    patch(count, share + counted(sweep.trials.length, "trial"));
    patch(body, table(sweep, found.slice(0, limit)), left > 0 && el("div.below", {}, more));
  }

  return { node, show };
}

/** The places of the trials that have every word, in any case. `lr=0.1` is a whole value, so not `lr=0.15`. */
function searched({ trials, parameters }, text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return [...trials.keys()];
  return [...trials.keys()].filter((place) => {
    const { id, status, kind, seed, cause, is_bad: isBad } = trials[place];
    const values = parameters.map((parameter) => `${parameter.name}=${valueOf(parameter, place)}`);
    const labels = ["", id, status, KINDS[kind], cause, isBad && "bad", seed && `seed=${seed}`, ...values, " "];
    const all = labels.filter((label) => typeof label === "string").join(" ").toLowerCase();
    return words.every((word) => all.includes(/=./.test(word) ? ` ${word} ` : word));
  });
}

/** Those that are running, then the scores from the best or highest on, then the rest. */
function inOrder({ trials, search }, places) {
  const sign = search?.direction === "minimize" ? 1 : -1;
  const rank = ({ status, score }) => [status === "running", score !== null, status !== "queued", true].indexOf(true);
  const ranks = trials.map(rank);
  return places.sort((one, other) => ranks[one] - ranks[other] || sign * (trials[one].score - trials[other].score));
}

function table({ trials, parameters, metric, search }, places) {
  const spelt = roundedApart(places.map((place) => trials[place].score));
  const text = (value, more = "") => el(`span.clipped${more}`, { title: value }, value);
  const columns = [
    ["trial", "", trialLink],
    ["status", "", (trial) => statusBadge(trial.status)],
    ["step", ".number", progress],
    metric && [metric, ".number", (trial) => spelt(trial.score)],
    ...parameters.map((parameter) => [parameter.name, "", (_, place) => text(valueOf(parameter, place))]),
    search && ["seed", "", (trial) => trial.seed],
    search && ["phase", "", (trial) => KINDS[trial.kind]],
    trials.some((trial) => trial.cause) && ["cause", "", (trial) => trial.cause && text(trial.cause, ".cause")],
  ].filter(Boolean);
  const row = (place) => el("tr", { "data-key": trials[place].id }, columns.map(([, kind, cell]) => el(`td${kind}`, {}, cell(trials[place], place))));
  return el(
    "table.runs",
    {},
    el("thead", {}, el("tr", {}, columns.map(([name, kind]) => el(`th${kind}`, { scope: "col" }, text(name))))),
    el("tbody", {}, places.map(row)),
  );
}

function progress({ step, total }) {
  return el("span.progress", {}, rounded(step), step !== null && total && el("progress", { max: total, value: step + 1 }));
}
