// How the charts group, summarise and smooth the runs.

import { button, changeDetector, el, fill, setOptions, setValue } from "./dom.js";
import { isReport } from "./source.js";
import * as view from "./view.js";
import { removableChip, setText } from "./widgets.js";

const STATS = [["mean", "Mean"], ["median", "Median"], ["iqm", "IQM"]];
const BANDS = [["ci", "95% CI"], ["std", "± std"], ["sem", "± sem"], ["range", "Range"], ["none", "No band"]];
const WEIGHTS = [0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999];

export const field = (label, ...controls) => el("div.field", {}, el("span.name", {}, label), el("div.row", {}, controls));
export const select = (label, onchange) => el("select", { "aria-label": label, disabled: isReport, onchange });

/** A number that the URL holds as `name`. */
export function numberBox(name, label, properties = {}) {
  const box = el("input.short", { inputMode: "decimal", disabled: isReport, "aria-label": label, ...properties });
  box.onchange = () => view.set({ [name]: box.value.trim() });
  return { node: box, update: () => setValue(box, view.get(name)) };
}

/** A switch that the URL holds as `name`. */
export function tickBox(name, label, title) {
  const box = el("input", { type: "checkbox", disabled: isReport, onchange: () => view.set({ [name]: box.checked ? "1" : null }) });
  return { node: el("label.switch", { title }, box, label), update: () => (box.checked = Boolean(view.get(name))) };
}

export const latestBox = () => tickBox("latest", "Latest run of each seed", "Of runs with equal task, settings and seed, only the newest");

export function groupByField() {
  const chips = el("span.chips");
  const add = select("Group by", () => setGrouping([...names, add.value]));
  const hasChanged = changeDetector();
  let names = [];

  function update(overview) {
    names = overview.by;
    if (hasChanged(names)) {
      fill(chips, names.map((name) => removableChip(name, () => setGrouping(names.filter((other) => other !== name)))));
    }
    const unused = overview.groupable.filter((name) => !names.includes(name));
    setOptions(add, [["", "Add…"], ...choicesOf(unused, overview)], "");
  }

  return { node: field("Group by", chips, add), update };
}

/** The choice of a name that parts the runs before they are averaged. The URL holds it as `name`. */
export function partingField(name, label) {
  const choice = select(label, () => {
    // Lines that each had a panel to themselves could not be compared.
    const by = view.pick("by").length ? view.all("by").filter((other) => other !== choice.value) : null;
    view.set({ [name]: [choice.value], by: by?.length === 0 ? [""] : by, hide: null, normalize: null });
  });

  function update(overview) {
    const names = [...new Set([overview.panel, ...overview.groupable])].filter(Boolean);
    setOptions(choice, [["", "None"], ...choicesOf(names, overview)], overview.panel);
  }

  return { node: field(label, choice), update };
}

/** What rla chose by itself, and the way back to that. `name` is as for `partingField`. */
export function explanation(name) {
  const text = el("span");
  const reset = button("Use the default grouping", () => view.set({ by: null, [name]: null, hide: null }), { className: "quiet accent" });

  function update(overview) {
    setText(text, overview.explanation);
    reset.hidden = isReport || !view.pick("by", name).length;
    node.hidden = reset.hidden && !overview.explanation;
  }

  const node = el("p.explanation", {}, text, reset);
  return { node, update };
}

export function groupingControls() {
  const grouped = button("Average", () => view.set({ each: null }));
  const each = button("Each run", () => view.set({ each: "1" }));
  const stat = select("Statistic", () => view.set({ stat: stat.value }));
  const band = select("Band", () => view.set({ band: band.value }));
  const [by, panel, why, latest] = [groupByField(), partingField("panel", "Panel by"), explanation("panel"), latestBox()];
  const averaging = [by.node, field("Summary", stat, band)];

  function update(overview) {
    const isEach = Boolean(view.get("each"));
    [grouped.ariaPressed, each.ariaPressed] = [!isEach, isEach];
    for (const node of averaging) node.hidden = isEach;
    for (const part of [by, panel, why, latest]) part.update(overview);
    setOptions(stat, STATS, view.get("stat", "mean"));
    setOptions(band, BANDS, view.get("band", "ci"));
  }

  const details = el("fieldset", { disabled: isReport }, averaging[0], panel.node, why.node, latest.node, averaging[1]);
  return { node: el("div.controls", {}, el("div.segments", {}, grouped, each), details), update };
}

export const commonRangeBox = () => tickBox("common_range", "Common range", "Only the x that all runs of a line reach");

/** The view's, unless only other runs have it. */
export const xAxis = (overview) => (overview.unused.includes(view.get("x")) ? "time-step" : view.get("x", "time-step"));

export function axisControls() {
  const x = select("X axis", () => view.set({ x: x.value, xlim: null }));
  const log = button("log", () => view.set({ logx: view.get("logx") ? null : "1" }), { "aria-label": "Logarithmic x axis" });
  const slider = el("input", { type: "range", max: WEIGHTS.length - 1, disabled: isReport, "aria-label": "Smoothing weight" });
  const typed = el("input.short", {
    inputMode: "decimal",
    disabled: isReport,
    "aria-label": "Smoothing",
    title: "A weight such as 0.9, or a window of points such as 20",
  });
  const bins = numberBox("bins", "Bins", { placeholder: "none", title: "First average each run within so many equal stretches of x" });
  slider.oninput = () => view.set({ smooth: WEIGHTS[slider.value] }, { replace: true });
  typed.onchange = () => view.set({ smooth: typed.value.trim().replace(",", ".") });

  function update(overview) {
    const names = new Set(["time-step", "wall-time", ...overview.metrics, xAxis(overview)]);
    setOptions(x, [...names].map((name) => [name, name]), xAxis(overview));
    log.ariaPressed = Boolean(view.get("logx"));
    const smooth = view.get("smooth", "0");
    bins.update();
    setValue(typed, smooth);
    setValue(slider, String(Math.max(WEIGHTS.findLastIndex((weight) => weight <= Number(smooth)), 0)));
  }

  return { node: el("div.controls", {}, field("Smoothing", slider, typed), field("X axis", x, log), field("Bins", bins.node)), update };
}

/** What a line and its band mean, in the words of `rla plot`. */
export function summaryCaption(overview) {
  if (overview.lines.every((line) => line.counts.every((count) => count <= 1))) return "";
  const bands = { ci: " with 95% bootstrap CI", std: " ± standard deviation", sem: " ± standard error", range: " with range" };
  const stat = STATS.find(([name]) => name === view.get("stat", "mean"))?.[1] ?? "";
  return `${stat}${bands[view.get("band", "ci")] ?? ""}; faint where fewer runs`;
}

function choicesOf(names, { groupable }) {
  const bare = (name) => name.replace(/^run\./, "");
  // A parameter may be called `name` too.
  return names.map((name) => [name, groupable.includes(bare(name)) ? name : bare(name)]);
}

function setGrouping(names) {
  view.set({ by: names.length ? names : [""], hide: null });
}
