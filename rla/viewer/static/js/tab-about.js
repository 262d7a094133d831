// What a run is: its traceback, note, parameters, results, checkpoints, resumes and origin.

import { changeDetector, el } from "./dom.js";
import { byteSize, duration, rounded } from "./format.js";
import { patch } from "./patch.js";
import { localTime, roundedApart } from "./spelling.js";
import { plainTable, section } from "./widgets.js";

const none = (text) => el("p.muted", {}, text);

export function aboutTab() {
  const node = el("div.scroller.padded");
  const hasChanged = changeDetector();

  function show(about) {
    if (!hasChanged(about)) return;
    const resumes = about.resumes.length > 0 && section("Resumes", about.resumes.map(resume));
    const hasProblems = about.resumes.some(({ problems }) => problems.length);
    patch(
      node,
      about.traceback && section("Traceback", el("pre.traceback", {}, String(about.traceback))),
      about.problems.length > 0 && section("A resume will not be exact", problemList(about.problems)),
      // Problems go above the tables, where they cannot be missed.
      hasProblems && resumes,
      about.note && section("Note", el("p.note", {}, about.note)),
      el(
        "div.columns",
        {},
        el("div", {}, section("Parameters", parameters(about.shown_params)), section("Run", plainTable(null, [...times(about), ...about.facts], "pairs"))),
        el("div", {}, section("Metrics", metrics(about.summary)), section("Checkpoints", checkpoints(about)), !hasProblems && resumes),
      ),
    );
  }

  return { node, question: "about", show };
}

function resume({ step, problems }) {
  const count = `${problems.length} known problem${problems.length === 1 ? "" : "s"}`;
  const title = el("p", {}, `After step ${rounded(step)}`, el("span.muted", {}, `: ${count}`));
  return el("div.resume", {}, title, problems.length > 0 && problemList(problems));
}

function problemList(problems) {
  return el("ul.problems", {}, problems.map((text) => el("li", {}, text)));
}

function times({ start, end }) {
  const lasted = start && end && ` (after ${duration((new Date(end) - new Date(start)) / 1000)})`;
  return [start && ["start", localTime(start)], lasted && ["end", localTime(end) + lasted]].filter(Boolean);
}

function parameters(params) {
  if (!params.length) return none("None. Pass them to rla.start, or to tester.set_hyper_param.");
  return plainTable(null, params, "pairs");
}

function metrics(summary) {
  if (!summary.length) return none("Nothing has been logged.");
  const rows = summary.map(([key, last, step, min, max, count]) => {
    const spelt = roundedApart([last, min, max]);
    return [key, spelt(last), rounded(step), spelt(min), spelt(max), rounded(count)];
  });
  return plainTable(["", "last", "at step", "min", "max", "count"], rows, "numbers");
}

function checkpoints({ checkpoints: saved, checkpoint_problem: problem }) {
  if (!saved.length) return none(problem ?? "None. Save some with run.steps(total, checkpoint_every=...).");
  const newestFirst = saved.toReversed();
  const spelt = roundedApart(saved.map(([, , score]) => score));
  const row = ([name, step, score, size, damage]) =>
    [damage ? `${name} (damaged: ${damage})` : name, rounded(step), spelt(score), byteSize(size)];
  const table = plainTable(["", "step", "score", "size"], newestFirst.map(row), "numbers");
  // Their headings are alike, and a new one comes in above the others.
  newestFirst.forEach(([name, step], place) => (table.tBodies[0].rows[place].dataset.key = `${name} ${step}`));
  return table;
}
