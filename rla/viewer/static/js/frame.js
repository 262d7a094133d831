// What the charts and the scores share: controls at the side, notes on what applies, and what replaces both on an error.

import { changeDetector, el, fill } from "./dom.js";
import { counted } from "./format.js";
import { emptyState, errorState, linkTo, noRuns, resetLink } from "./notices.js";
import { patch } from "./patch.js";
import { isReport } from "./source.js";
import * as view from "./view.js";

export function frame(controls, body) {
  const content = el("div.split", { hidden: true }, el("aside", {}, controls.map((part) => part.node)), body);
  const notice = el("div.notice");
  const hasChanged = changeDetector();

  /** Whether there are runs to show. */
  function show(overview, root) {
    content.hidden = !overview.count;
    if (hasChanged(overview.error, !overview.count, !root.count, location.hash)) fill(notice, !overview.count && obstacle(overview, root));
    return Boolean(overview.count);
  }

  return { node: el("div.page", {}, notice, content), show };
}

function obstacle({ error }, root) {
  if (error) return [errorState(error), resetLink("Reset the view")];
  if (!root.count || !view.isOnlyTicked()) return noRuns(root, view.pick("task", "where").length);
  return emptyState("None of the ticked runs is selected", "The task or the filter leaves them out, or they were removed.", allRunsLink());
}

export function notes() {
  const node = el("div.notes", { role: "status" });
  const hasChanged = changeDetector();

  /** `warnings` are the library's. */
  function update(overview, warnings) {
    const { count, unused, superseded, panels, panel_count: panelCount } = overview;
    const ticks = view.isOnlyTicked() && `Only ${count === 1 ? "1 ticked run is" : `${count} ticked runs are`} shown.`;
    const remarks = [
      unused.length && `These runs have no ${unused.join(" and no ")}, so the view does without. It applies again where runs have it.`,
      superseded && `${counted(superseded, "older run")} with the settings and seed of a newer one left out.`,
      overview.ranges_note,
      overview.hidden && `${counted(overview.hidden, "hidden group")} left out.`,
    ].filter(Boolean);
    const excess = panelCount > panels.length && view.get("page") !== "scores" && `Only the first ${panels.length} of ${panelCount} panels are drawn. Filter the runs.`;
    if (!hasChanged(ticks, remarks, excess, warnings, location.hash)) return;
    patch(
      node,
      ticks && el("p.ticks", {}, ticks, !isReport && allRunsLink()),
      remarks.map((text) => el("p", {}, text)),
      [excess, ...warnings].map((text) => text && warning(text, overview)),
    );
  }

  return { node, update };
}

/** Where the library names its arguments, the page has a control instead. */
function warning(text, { environment }) {
  const [parting, label] = view.get("page") === "scores" ? ["env", `Take ${environment} for the environment`] : ["panel", `Panel by ${environment}`];
  const remedies = [
    [/ `runs\.latest\(\)` [^`]*`--latest`[^`]*$/, "Keep only the newest", { latest: "1" }],
    environment && [/ Part them by it with `panel`.*$/, label, { [parting]: environment, hide: null, normalize: null }],
    view.pick("by").length > 0 && [/(?<= are averaged too\.)$/, "Use the default grouping", { by: null, hide: null }],
  ];
  const [advice, ...link] = remedies.filter(Boolean).find(([words]) => words.test(text)) ?? [];
  const said = advice ? text.replace(advice, "") : text;
  const control = advice && !isReport && linkTo(...link);
  return el("p.warning", {}, said[0].toUpperCase() + said.slice(1), control);
}

const allRunsLink = () => linkTo("Show all runs", { only: null, each: null });
