// The answers that `rla view --export` stored in this file.

import { isHiddenBy } from "./hiding.js";
import * as view from "./view.js";

export const report = await load();
/** The entries of the view that was exported. */
export const exported = new URLSearchParams(report?.view);

const NOT_HELD = { error: "This report does not hold that. Open the runs with rla view." };

async function load() {
  const [answers, packed] = ["report", "packed-library"].map((id) => document.getElementById(id));
  if (!answers) return null;
  const library = document.createElement("script");
  Object.assign(library, { nonce: packed.nonce, text: await unpacked(packed).text() });
  document.head.append(library);
  return unpacked(answers).json();
}

function unpacked(holder) {
  const text = atob(holder.textContent);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

export function answerFromReport(question, query) {
  const [run, find] = [query.get("run"), query.get("find")];
  if (["root", "table", "scores"].includes(question)) return report[question];
  if (question === "sweep") return report.sweep ?? NOT_HELD;
  if (question === "overview" && !run) return report.overview[modeOf(query)];
  if (question === "diff") return isAsExported(query, "run", "other") ? (report.comparison?.diff ?? NOT_HELD) : NOT_HELD;
  if (question === "curves" && view.get("page") === "diff") return comparedCurve(query);
  if (question === "curves") return run ? curveOfRun(query) : curves(query);
  const answer = report.runs[run]?.[question] ?? NOT_HELD;
  if (!answer.lines || !find) return answer;
  return answer.found?.find === find ? answer.found : searched(answer.lines, find);
}

const modeOf = (query) => (query.get("run") || query.get("each") ? "each" : "grouped");
const isAsExported = (query, ...names) => names.every((name) => `${query.getAll(name)}` === `${exported.getAll(name)}`);
const chartOf = (charts, query) => charts?.find(([metric]) => metric === query.get("metric"))?.[1];

/** The lines' numbers in the whole file are not known. */
function searched(lines, find) {
  const matches = lines.filter((line) => line.toLowerCase().includes(find.toLowerCase())).map((line) => [null, line]);
  return { find, total: matches.length, matches, isOfEnd: true };
}

function curves(query, isWanted = (line) => !isHiddenBy(query.getAll("hide"), line)) {
  const [mode, stored] = [modeOf(query), chartOf(report.curves, query)];
  const keys = report.overview[mode].lines.filter(isWanted).map(({ key }) => key);
  // The view that was on screen has its own points, so that it looks just as it did.
  const isInOpening = mode === modeOf(exported) && isAsExported(query, "xlim") && keys.every((key) => stored.opening?.caveats?.[key]);
  const answer = (isInOpening && stored.opening) || stored[mode];
  if (answer.error) return answer;
  const wanted = answer.lines.filter(({ key }) => keys.includes(key));
  const lines = inSight(wanted, answer !== stored.opening && query.get("xlim"));
  const caveats = [...keys.map((key) => answer.caveats[key] ?? {}), { outside: wanted.length - lines.length }];
  return { lines, panels: answer.panels, bins: answer.bins, ...together(caveats) };
}

function curveOfRun(query) {
  const run = query.get("run");
  const { panels, ...answer } = curves(query, (line) => line.run === run);
  const [{ key }] = report.runs[run].overview.lines;
  return { ...answer, lines: answer.lines?.map((line) => ({ ...line, key, panel: "" })) };
}

function comparedCurve(query) {
  const { curves: whole, zoomed } = report.comparison;
  const carried = new URLSearchParams(report.carried);
  const isZoomed = zoomed && query.get("metric") === carried.get("screen.curve") && query.get("xlim") === carried.get("screen.curve_xlim");
  const answer = (isZoomed ? zoomed : chartOf(whole, query))?.[query.get("run")] ?? NOT_HELD;
  return answer.error ? answer : { ...answer, lines: inSight(answer.lines, !isZoomed && query.get("xlim")) };
}

/** The caveats of several lines, as the server gives them for a chart. */
function together(caveats) {
  const sum = (parts, name) => parts.reduce((total, part) => total + (part[name] ?? 0), 0);
  const gaps = caveats.map((each) => each.non_finite).filter(Boolean);
  const first = Math.min(...gaps.map(({ step }) => step));
  return {
    ...Object.fromEntries(["not_numbers", "lacking", "outside", "disjoint"].map((name) => [name, sum(caveats, name)])),
    non_finite: gaps.length > 0 && { count: sum(gaps, "count"), runs: sum(gaps, "runs"), step: first },
  };
}

function inSight(stored, xlim) {
  const lines = stored.map((line) => ({ ...line, x: report.xs[line.x] }));
  return xlim ? lines.flatMap((line) => within(line, ...xlim.split(",").map(Number))) : lines;
}

/** With one more point on each side, as the server does it, so that the y axis fits what is in sight. */
function within(line, low, high) {
  if (line.x.at(-1) < low || line.x[0] > high) return [];
  const start = Math.max(line.x.findLastIndex((x) => x <= low), 0);
  const end = line.x.findLastIndex((x) => x < high) + 2;
  const cut = (value) => (Array.isArray(value) ? value.slice(start, end) : value);
  const breaks = line.breaks?.filter((at) => start < at && at < end).map((at) => at - start);
  const runs = line.n ? Math.max(...cut(line.n)) : line.runs;
  return [{ ...Object.fromEntries(Object.entries(line).map(([name, value]) => [name, cut(value)])), breaks, runs }];
}
