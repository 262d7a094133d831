// What the Sweep page says in words: the progress, the winner and the failures.

import { el } from "./dom.js";
import { counted, rounded } from "./format.js";
import { digitsApart } from "./spelling.js";
import { trialLink } from "./sweep-trials.js";
import { plainTable, section } from "./widgets.js";

const PHASES = {
  exploring: "New settings are being tried.",
  racing: "The leading settings run on more seeds.",
  testing: "The winner runs on seeds that had no part in the choice.",
  finished: "The search has ended.",
};

export function progressPanel({ counts, trials, search }) {
  const share = ([status, count]) => el("span.status", { "data-status": status, "data-key": status, style: { flex: count } });
  const label = ([status, count]) => el("span.status", { "data-status": status, "data-key": status }, `${rounded(count)} ${status}`);
  // A search adds its trials as it goes.
  const coming = search && search.phase !== "finished" ? toCome(search, trials) : 0;
  return section(
    "Progress",
    el("div.shares", {}, counts.map(share), coming > 0 && el("span", { style: { flex: coming } })),
    el("div.row.counts", {}, counts.map(label), el("span.muted", {}, `of ${counted(trials.length, "trial")}${coming ? " so far" : ""}`)),
    search && plan(search, trials),
  );
}

/** An extended search also holds the tests of earlier winners. */
const winnersTests = (trials) => trials.filter((trial) => trial.kind === "test" && trial.is_of_winner);

function toCome({ budget, test_seeds: testSeeds }, trials) {
  const tuning = trials.filter((trial) => trial.kind && trial.kind !== "test");
  return Math.max(budget - tuning.length, 0) + Math.max(testSeeds - winnersTests(trials).length, 0);
}

function plan({ phase, budget, spent, test_seeds: wanted }, trials) {
  const step = (name) => el("li", { "aria-current": name === phase ? "step" : null }, name);
  const tests = winnersTests(trials);
  const tested = tests.filter((trial) => trial.score !== null || trial.is_bad).length;
  const testSeeds = Math.max(wanted, tests.length);
  const rows = [
    ["Phase", [el("ol.phases", {}, Object.keys(PHASES).map(step)), el("span.muted", {}, PHASES[phase])]],
    ["Budget", `${rounded(spent)} of ${counted(budget, "tuning trial")} spent`],
    ["Test seeds", testSeeds ? `${rounded(tested)} of ${rounded(testSeeds)} ended` : "None"],
  ];
  return plainTable(null, rows, "pairs");
}

export function winnerPanel({ search: { winner, phase }, metric }) {
  if (!winner) {
    return section("No winner", el("p.muted", {}, phase === "finished" ? "No trial gave a score." : "No trial has a score yet."));
  }
  const isTested = winner.score !== null;
  const title = [winner.is_chosen ? "Winner" : "Leader so far", !isTested && el("span.tag.untested", {}, "untested")];
  const tuning = `While tuning: ${rounded(winner.tuning_score)} on ${counted(winner.tuning_runs, "seed")}. It was picked by that score, which tends to flatter it.`;
  const seeds = winner.test_seeds.map((seed, at) => `${seed}: ${rounded(winner.test_scores[at])}`).join(",  ");
  const panel = section(
    title,
    isTested && verdict(winner, metric),
    el("p.muted", {}, tuning),
    winner.notes.length > 0 && el("ul.problems", {}, winner.notes.map((note) => el("li", {}, note))),
    plainTable(null, [...winner.setting, seeds && [el("i", {}, "Test seeds and scores"), seeds]].filter(Boolean), "pairs"),
    el("pre.command", {}, winner.command),
  );
  panel.classList.add("winner");
  return panel;
}

function verdict({ score, low, high, test_scores: scores }, metric) {
  const digits = low === null ? 4 : digitsApart([score, low, high])(score);
  const interval = low === null ? "no interval" : `95% interval ${rounded(low, digits)} to ${rounded(high, digits)}`;
  return el("p.verdict", {}, el("b", {}, rounded(score, digits)), ` ${metric} on ${counted(scores.length, "test seed")}, ${interval}`);
}

export function failuresPanel({ failures, failure_count: total, trials }) {
  const left = total - failures.reduce((sum, { count }) => sum + count, 0);
  return section(
    "Failures",
    failures.map((each, at) => failure(each, trials, at === 0)),
    left > 0 && el("p.muted", {}, `And ${counted(left, "trial")} with other causes: see the table below.`),
  );
}

function failure({ count, trials: listed, last_lines: lines, output }, trials, open) {
  const first = trials[listed[0][0]];
  const item = ([place, params]) => el("li", {}, trialLink(trials[place]), " ", params);
  return el(
    "details.failure",
    { open, "data-key": `${first.cause} ${lines.at(-1)}` },
    el("summary", {}, el("b", {}, counted(count, "trial")), `: ${first.cause}`, lines.length > 0 && el("code", {}, lines.at(-1))),
    el("ul", {}, listed.map(item), count > listed.length && el("li.muted", {}, `and ${rounded(count - listed.length)} more`)),
    lines.length > 0 && el("pre.last-lines", {}, lines.join("\n")),
    output && el("p.muted", {}, `All output of ${first.id}: `, el("code", {}, output)),
  );
}
