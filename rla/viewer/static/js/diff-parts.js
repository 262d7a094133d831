// The sections of a comparison. Runs are numbered from 1, in the order of the address.

import { el } from "./dom.js";
import { counted, rounded } from "./format.js";
import { swatch } from "./palette.js";
import { isReport } from "./source.js";
import { plainTable, runLink } from "./widgets.js";

const LINE_KINDS = { "+": "span.added", "-": "span.removed", "@": "span.hunk" };
// Beyond these, a diff starts folded.
const MAX_OPEN_LINES = 400;
const MAX_OPEN_VERSIONS = 3;
const [NICKNAME_PARAMETERS, MAX_NICKNAME_VALUE] = [3, 20];

const remark = (...text) => el("p.muted", {}, text);

/** `highlight` gets the run's place while the mouse is on the label, and then null. */
export function runLabel(runs, place, highlight, shortText) {
  const { id, name, task, record_date: date } = runs[place];
  const hasTasks = runs.some((other) => other.task !== task);
  const text = [hasTasks && task, name, date].filter(Boolean).join(" ");
  const hover = { onpointerenter: () => highlight(place), onpointerleave: () => highlight(null) };
  return el("span.run-label", { title: text, "data-key": id, ...hover }, swatch(place), el("b", {}, place + 1), runLink(id, shortText ?? text));
}

/** What to know a run by where its parameters are out of sight: its name, and the first that differ. */
export function nickname({ runs, shown }, place) {
  const short = shown.params.filter(([, ...texts]) => texts.every((text) => text.length <= MAX_NICKNAME_VALUE));
  const pairs = short.slice(0, NICKNAME_PARAMETERS).map(([name, ...texts]) => `${name}=${texts[place]}`);
  return [runs[place].name, ...pairs].filter(Boolean).join(", ") || runs[place].record_date;
}

export function parameterDifferences({ shown }, layout) {
  // Of many runs, this table is also the list.
  return [!shown.params.length && remark("The same."), (shown.params.length > 0 || !layout.isSideBySide) && runTable(shown.params, layout)];
}

/** `metrics` gives the order. */
export function resultDifferences(diff, layout, metrics) {
  const { shown, curves } = diff;
  if (!shown.results.length) return remark(`Status, step and every metric's last value are equal${curves.length ? ", but the curves are not" : ""}.`);
  const first = ["status", "step", ...metrics.map((metric) => `last(${metric})`)];
  const rank = ([name]) => (first.includes(name) ? first.indexOf(name) : first.length);
  const label = layout.isSideBySide ? layout.label : (place) => layout.label(place, nickname(diff, place));
  return runTable(shown.results.toSorted((one, other) => rank(one) - rank(other)), { ...layout, label });
}

/** Runs with the same packages share a column. */
export function packageDifferences({ runs, shown, with_packages: recorded, at_resumes: changes }, layout) {
  const lacking = notRecorded(runs, recorded);
  if (recorded.length < 2) return lacking;
  if (!shown.packages.length) return [remark(`Python, the git commit and all packages are equal${asOf(changes, "packages")}.`), lacking];
  const groups = [...Map.groupBy(recorded, (place) => JSON.stringify(shown.packages.map((row) => row[place + 1]))).values()];
  const header = groups.map((places) => (places.length > 1 ? runNumbers(places) : layout.label(places[0])));
  const rows = shown.packages.map(([name, ...texts]) => [name, ...groups.map(([place]) => texts[place])]);
  return [wideTable(["", ...header], rows, groups.length <= 4), lacking];
}

export function sourceDifferences({ runs, versions, at_resumes: changes }) {
  const recorded = versions.flatMap((version) => version.runs);
  const lacking = notRecorded(runs, recorded);
  if (recorded.length < 2) return lacking;
  const [first, ...others] = versions;
  if (!others.length) return [remark(`The stored files are equal${asOf(changes, "source")}.`), lacking];
  const version = ({ runs: places, changes: files }) => {
    const title = el("h3", {}, `From ${runNumbers(first.runs)} to ${runNumbers(places)}`);
    return el("div.change", { "data-key": places.join() }, title, fileDiffs(files, others.length <= MAX_OPEN_VERSIONS));
  };
  return [others.map(version), lacking];
}

/** Runs that went through the same change share an entry. */
export function resumeChanges({ at_resumes: changes }) {
  const alike = Map.groupBy(changes, ({ params, packages, source }) => JSON.stringify([params, packages, source]));
  const when = ({ run, attempt, step }) => `run ${run + 1} ${step === null ? `at its start ${attempt}` : `after step ${rounded(step)}`}`;
  return [...alike.values()].map((group) => {
    const [{ run, attempt, params, packages, source }] = group;
    const table = (title, rows) => rows.length > 0 && plainTable([title, "before", "after"], rows, "sides");
    const parts = [table("parameter", params), table("package", packages), fileDiffs(source, alike.size <= MAX_OPEN_VERSIONS)];
    return el("div.change", { "data-key": `${run} ${attempt}` }, el("h3", {}, `In ${group.map(when).join(", ")}`), parts);
  });
}

export function curveDifferences({ curves, curves_compared: count }) {
  if (!count) return remark("No metric was logged as numbers by two of these runs.");
  const compared = `Every logged number of ${counted(count, "metric")} was compared, with its step`;
  if (!curves.length) return remark(`${compared}. All are equal.`);
  const rows = [...Map.groupBy(curves, parting)].map(([text, group]) => [text, group.map(({ metric }) => metric).join(", ")]);
  return [remark(`${compared}. ${curves.length} ${curves.length === 1 ? "differs" : "differ"}:`), plainTable(null, rows, "pairs partings")];
}

function parting({ variants, step, ended }) {
  if (step !== undefined) return ended === null ? `From step ${rounded(step, 17)}` : `Equal until run ${ended + 1} ends`;
  const logged = [...variants.keys()].filter((place) => variants[place] !== null);
  const equal = [...Map.groupBy(logged, (place) => variants[place]).values()].filter((places) => places.length > 1);
  return equal.length ? `Equal only within ${equal.map(runNumbers).join("; ")}` : "No two runs are equal";
}

/** Each of `rows` is a name and a text per run. */
function runTable(rows, { isSideBySide, label, places }) {
  if (isSideBySide) return wideTable(["", ...places.map((place) => label(place))], rows, true);
  const table = wideTable(["", ...rows.map(([name]) => name)], places.map((place) => [label(place), ...rows.map((row) => row[place + 1])]), false);
  // A column may come or go while runs are live.
  for (const line of table.querySelectorAll("tr")) rows.forEach(([name], at) => (line.cells[at + 1].dataset.key = name));
  return table;
}

/** One that does not fit scrolls, under its headings. */
function wideTable(header, rows, fits) {
  return fits ? plainTable(header, rows, "sides") : el("div.many", { tabIndex: 0 }, plainTable(header, rows));
}

function fileDiffs(files, mayBeOpen) {
  const names = Object.keys(files);
  if (isReport) return names.length > 0 && remark(`${names.join(", ")} ${names.length > 1 ? "differ" : "differs"}. Source is left out of reports.`);
  return Object.entries(files).map(([name, text]) => {
    // The first two lines of a unified diff only repeat the name.
    const lines = text.split("\n").slice(text.startsWith("--- ") ? 2 : 0);
    const shown = lines.map((line) => el(LINE_KINDS[line[0]] ?? "span", {}, `${line}\n`));
    return el("details", { open: mayBeOpen && lines.length < MAX_OPEN_LINES }, el("summary", {}, name), el("pre.diff", {}, shown));
  });
}

function asOf(changes, part) {
  return changes.some((change) => Object.keys(change[part]).length) ? " at each run's latest start, but changed at a resume" : "";
}

function notRecorded(runs, recorded) {
  const lacking = [...runs.keys()].filter((place) => !recorded.includes(place));
  return lacking.length > 0 && remark(`Not recorded for ${runNumbers(lacking)}.`);
}

/** Such as "runs 1–3, 7". `places` are rising. */
function runNumbers(places) {
  const stretches = Map.groupBy(places, (place, at) => place - at).values();
  const spelt = (stretch) => (stretch.length > 2 ? `${stretch[0] + 1}–${stretch.at(-1) + 1}` : stretch.map((place) => place + 1).join(", "));
  return `${places.length > 1 ? "runs" : "run"} ${[...stretches].map(spelt).join(", ")}`;
}
