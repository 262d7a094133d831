// The tables and figures of the Scores page.

import { carryZoom } from "./carried.js";
import { changeDetector, el, fill } from "./dom.js";
import { rounded } from "./format.js";
import { errorState } from "./notices.js";
import { lineStyle, swatch } from "./palette.js";
import { patch } from "./patch.js";
import { Plot } from "./plot.js";
import { saveButtons } from "./saving.js";
import { digitsApart } from "./spelling.js";
import { theme } from "./theme.js";
import { plainTable, setText } from "./widgets.js";

/** `entries` gives the view, for saving a figure. */
export function scoreCards(entries) {
  function card(kind, title, body, formats) {
    const asOnScreen = () => [...entries(), ["figure", kind], ...Object.entries(zoom).map(([name, limits]) => [name, `${limits ?? ""}`])];
    const tools = el("span.tools", {}, saveButtons("score-figure", asOnScreen, formats));
    const [footer, hasChanged] = [el("footer.muted"), changeDetector()];
    const node = el("figure.card", { "data-figure": kind, hidden: true }, el("figcaption", {}, el("h3", {}, title), tools), body, footer);
    return { node, body, footer, hasChanged };
  }

  let zoom, shown;
  const plot = new Plot("Performance profiles. Arrow keys read values.", (changes) => ((zoom = { ...zoom, ...changes }), drawProfiles()));
  const cards = {
    aggregates: card("aggregates", "Aggregates", el("div.sheet")),
    environments: card("environments", "Mean in each environment", el("div.sheet"), ["csv"]),
    profile: card("profile", "Performance profiles", el("div.stage", {}, plot.node)),
    improvement: card("improvement", "Probability of improvement", el("div.sheet")),
  };
  const problem = el("div.notice");
  const [hasNewProblem, hasNewQuestion] = [changeDetector(), changeDetector()];
  zoom = carryZoom("profile", problem, () => zoom);

  async function show(answer) {
    if (hasNewQuestion(entries()) && shown) zoom = {};
    shown = answer;
    if (hasNewProblem(answer.problem)) fill(problem, answer.problem && errorState(answer.problem));
    const styles = answer.lines.map(({ key, label, index }) => [key, label, index]);
    const lineOf = (key) => answer.lines.find((line) => line.key === key);
    for (const [kind, { node, body, hasChanged }] of Object.entries(cards)) {
      node.hidden = !answer[kind];
      if (!hasChanged(answer[kind], styles, theme()) || !answer[kind]) continue;
      if (kind === "profile") await drawProfiles();
      else patch(body, TABLES[kind](answer[kind], lineOf));
    }
    setText(cards.aggregates.footer, answer.aggregates_note ?? "");
    setText(cards.profile.footer, "The fraction of runs that score above each value");
    setText(cards.improvement.footer, "The chance that a run of X beats a run of Y in a random environment");
  }

  function drawProfiles() {
    const styleOf = (key) => shown.lines.find((line) => line.key === key);
    const lines = shown.profile.map((line) => ({ ...line, label: styleOf(line.key).label, index: styleOf(line.key).index, isStepped: true }));
    return plot.draw(lines, { xName: "score above", xlim: zoom.xlim, ylim: zoom.ylim ?? [-0.02, 1.02] });
  }

  const node = el("div", {}, problem, el("div.grid", {}, Object.values(cards).map((each) => each.node)));
  return { node, show, highlight: (line) => plot.highlight(line), close: () => plot.close() };
}

// An estimate is `[center, low, high]`.
const TABLES = {
  aggregates({ titles, rows }, lineOf) {
    const columns = titles.map((_, column) => rows.map(({ cells }) => cells[column]));
    const [scales, spellers] = [columns.map(rangeOf), columns.map((column) => speller(column))];
    const bar = (cell, column, line) => withBar(cell, spellers[column], scales[column], line);
    const row = ({ key, n, cells }) => [name(lineOf(key)), `${n}`, ...cells.map((cell, column) => bar(cell, column, lineOf(key)))];
    return plainTable(["Group", "Runs", ...titles], rows.map(row), "estimates");
  },

  environments({ keys, rows }, lineOf) {
    const row = ({ name: environment, cells }) => {
      const spelt = speller(cells.filter(Boolean).map((held) => held.estimate));
      const cell = (held) => (held ? [spelt(held.estimate), el("span.muted", {}, ` n=${held.n}`)] : el("span.muted", { title: "No run" }, "–"));
      return [environment, ...cells.map(cell)];
    };
    return plainTable(["Environment", ...keys.map((key) => name(lineOf(key)))], rows.map(row), "estimates");
  },

  improvement(pairs, lineOf) {
    const spelt = speller(pairs.map(({ estimate }) => estimate), 3);
    const row = ({ first, second, estimate }) => [name(lineOf(first)), name(lineOf(second)), withBar(estimate, spelt, [0, 1], lineOf(first))];
    return plainTable(["X", "Y", "P(X > Y)"], pairs.map(row), "estimates chances");
  },
};

const name = (line) => el("span.group", {}, swatch(line.index), line.label);

/** Spells any of the estimates, with enough digits that it differs from the others, and the ends of its interval too. */
function speller(estimates, least = 4) {
  const digitsOf = digitsApart(estimates.map(([center]) => center), least);
  return ([center, low, high]) => {
    const forEnds = [least, 6, 8].find((count) => low === high || rounded(low, count) !== rounded(high, count)) ?? 12;
    const digits = Math.max(forEnds, digitsOf(center));
    return [el("b", {}, rounded(center, digits)), el("span.muted", {}, ` [${rounded(low, digits)}, ${rounded(high, digits)}]`)];
  };
}

function rangeOf(estimates) {
  const [low, high] = [Math.min(...estimates.flat()), Math.max(...estimates.flat())];
  const margin = (high - low) / 20 || 1;
  return [low - margin, high + margin];
}

function withBar(estimate, spelt, [least, most], line) {
  const [center, low, high] = estimate.map((value) => (100 * (value - least)) / (most - least));
  const span = el("span.span", { style: { left: `${low}%`, width: `${high - low}%`, background: lineStyle(line.index).colour } });
  return [spelt(estimate), el("div.interval", {}, span, el("span.center", { style: { left: `${center}%` } }))];
}
