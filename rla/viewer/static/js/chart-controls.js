// How the charts group, summarise and smooth the runs.

import { button, changeDetector, el, fill, setOptions, setValue } from "./dom.js";
import { isReport } from "./source.js";
import * as view from "./view.js";
import { removableChip } from "./widgets.js";

const STATS = [["mean", "Mean"], ["median", "Median"], ["iqm", "IQM"]];
const BANDS = [["ci", "95% CI"], ["std", "± std"], ["sem", "± sem"], ["range", "Range"], ["none", "No band"]];
const WEIGHTS = [0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999];

const field = (label, ...controls) => el("div.field", {}, el("span.name", {}, label), el("div.row", {}, controls));
const select = (label, onchange) => el("select", { "aria-label": label, disabled: isReport, onchange });

export function groupingControls() {
  const grouped = button("Average", () => view.set({ each: null, hide: null }));
  const each = button("Each run", () => view.set({ each: "1", hide: null }));
  const chips = el("span.chips");
  const add = select("Group by", () => setGrouping([...names, add.value]));
  const stat = select("Statistic", () => view.set({ stat: stat.value }));
  const band = select("Band", () => view.set({ band: band.value }));
  const details = el("fieldset", { disabled: isReport }, field("Group by", chips, add), field("Summary", stat, band));
  const hasChanged = changeDetector();
  let names = [];

  function update(overview) {
    const isEach = Boolean(view.get("each"));
    [grouped.ariaPressed, each.ariaPressed, details.hidden] = [!isEach, isEach, isEach];
    names = overview.by;
    if (hasChanged(names)) {
      fill(chips, names.map((name) => removableChip(name, () => setGrouping(names.filter((other) => other !== name)))));
    }
    const unused = overview.groupable.filter((name) => !names.includes(name));
    // A parameter may be called `name` too.
    const label = (name) => (overview.groupable.includes(name.replace(/^run\./, "")) ? name : name.replace(/^run\./, ""));
    setOptions(add, [["", "Add…"], ...unused.map((name) => [name, label(name)])], "");
    setOptions(stat, STATS, view.get("stat", "mean"));
    setOptions(band, BANDS, view.get("band", "ci"));
  }

  return { node: el("div.controls", {}, el("div.segments", {}, grouped, each), details), update };
}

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
  slider.oninput = () => view.set({ smooth: WEIGHTS[slider.value] }, { replace: true });
  typed.onchange = () => view.set({ smooth: typed.value.trim().replace(",", ".") });

  function update(overview) {
    const names = new Set(["time-step", "wall-time", ...overview.metrics, view.get("x", "time-step")]);
    setOptions(x, [...names].map((name) => [name, name]), view.get("x", "time-step"));
    log.ariaPressed = Boolean(view.get("logx"));
    const smooth = view.get("smooth", "0");
    setValue(typed, smooth);
    setValue(slider, String(Math.max(WEIGHTS.findLastIndex((weight) => weight <= Number(smooth)), 0)));
  }

  return { node: el("div.controls", {}, field("Smoothing", slider, typed), field("X axis", x, log)), update };
}

/** What a line and its band mean, in the words of `rla plot`. */
export function summaryCaption(overview) {
  if (overview.lines.every((line) => line.runs === 1)) return "";
  const bands = { ci: " with 95% bootstrap CI", std: " ± standard deviation", sem: " ± standard error", range: " with range" };
  const stat = STATS.find(([name]) => name === view.get("stat", "mean"))?.[1] ?? "";
  return `${stat}${bands[view.get("band", "ci")] ?? ""}; faint where fewer runs`;
}

function setGrouping(names) {
  view.set({ by: names.length ? names : [""], hide: null });
}
