// One metric's chart, with a panel for each environment, and its buttons.

import { xAxis } from "./chart-controls.js";
import { button, changeDetector, el, fill } from "./dom.js";
import { counted } from "./format.js";
import { errorState } from "./notices.js";
import { colourEntries } from "./palette.js";
import { Plot } from "./plot.js";
import { copyCommand, saveButtons } from "./saving.js";
import { ask, isReport } from "./source.js";
import { theme } from "./theme.js";
import * as view from "./view.js";
import { setText } from "./widgets.js";
import { resetZoom, setZoom, xLimits, yLimits } from "./zoom.js";

class Panel {
  constructor(metric, { key, title }) {
    this.key = key;
    // Environments differ in scale, so each has its own zoom in y.
    this.zoomNames = key ? [`${metric} ${key}`, metric] : [metric];
    const label = `${metric}${key ? ` in ${title}` : ""}. Arrow keys read values; plus, minus and zero zoom.`;
    this.plot = new Plot(label, (zoom) => setZoom(this.zoomNames, zoom));
    this.message = el("div.message");
    this.node = el("div.facet", {}, key && el("h4", { title }, title), el("div.stage", {}, this.plot.node, this.message));
    this.hasNewMessage = changeDetector();
  }

  async draw(lines, axes, error) {
    const drawn = JSON.stringify([lines, axes, theme(), error]);
    if (drawn === this.drawn) return;
    await this.plot.draw(lines, axes);
    this.drawn = drawn;
    const nothing = !lines.length && whyEmpty(axes);
    const isMissed = !nothing && isOutsideZoom(lines, axes);
    if (!this.hasNewMessage(error, nothing, isMissed)) return;
    const showAll = button("Show all of y", () => setZoom(this.zoomNames, { ylim: null }), { className: "quiet accent" });
    const notice = isMissed ? ["The lines lie outside the zoom in y. ", showAll] : nothing;
    fill(this.message, error ? errorState(error) : notice && el("p.muted", {}, notice));
  }
}

export class ChartCard {
  #panels = [];
  #isClosed = false;
  #hasNewPanels = changeDetector();
  /** What is drawn, in all panels. */
  lines = [];

  /** `selection` gives the entries of the view that choose the runs. */
  constructor(metric, selection) {
    Object.assign(this, { metric, selection });
    this.toggles = {
      logy: button("log", () => view.toggle("logy", metric), { title: "Logarithmic y axis" }),
      pin: button("pin", () => view.toggle("pin", metric), { title: "Keep this chart at the top" }),
      wide: button("large", () => view.toggle("wide", metric), { title: "Use the whole width" }),
    };
    this.reset = button("Reset zoom", () => resetZoom(this.#panels.flatMap((panel) => panel.zoomNames)), { className: "accent" });
    this.stages = el("div.facets", {}, el("div.stage"));
    this.xLabel = el("span.muted");
    this.remark = el("span.remark");
    this.caveat = el("span.caveat");
    const taking = [saveButtons("chart", () => this.#asOnScreen()), !isReport && button("Copy as command", () => this.#copy())];
    this.node = el(
      "figure.card.loading",
      { "data-metric": metric },
      el("figcaption", {}, el("h3", { title: metric }, metric), el("span.tools", {}, this.reset, Object.values(this.toggles))),
      this.stages,
      el("footer", {}, this.xLabel, el("span.tools", {}, taking)),
      el("p.footnotes", {}, this.caveat, this.remark),
    );
  }

  /** Shows what needs no more than the overview. */
  dress(overview) {
    this.overview = overview;
    if (!this.#panels.length) this.node.classList.toggle("faceted", overview.panels.length > 1);
    for (const [name, toggle] of Object.entries(this.toggles)) toggle.ariaPressed = this.#is(name);
    this.node.classList.toggle("wide", this.#is("wide"));
    this.reset.hidden = !xLimits() && !this.#zoomedPanels().length;
    setText(this.xLabel, this.#xName());
  }

  /** Asks and draws only what has changed. `version` is the data's. */
  async update(version) {
    const [entries, overview] = [this.#entries(), this.overview];
    const asked = JSON.stringify([entries, version]);
    if (asked !== this.asked) {
      this.answer = await ask("curves", entries);
      this.asked = asked;
    }
    if (this.#isClosed) return;
    this.#arrange(overview.panels);
    const legend = new Map(overview.lines.map(({ key, label, index }, place) => [key, { label, index: index ?? place }]));
    this.lines = (this.answer.lines ?? []).filter(({ key }) => legend.has(key)).map((line) => ({ ...line, ...legend.get(line.key) }));
    const axes = { xName: this.#xName(), logx: view.get("logx"), logy: this.#is("logy"), xlim: xLimits() };
    for (const panel of this.#panels) {
      if (this.#isClosed) return;
      const lines = this.lines.filter((line) => (line.panel ?? "") === panel.key);
      await panel.draw(lines, { ...axes, ylim: yLimits(panel.zoomNames) }, this.answer.error);
    }
    setText(this.caveat, caveats(this.lines, axes, this.answer).join("; "));
    setText(this.remark, averaging(this.lines, this.answer));
    this.node.classList.remove("loading");
  }

  highlight(line) {
    for (const panel of this.#panels) panel.plot.highlight(line);
  }

  close() {
    for (const panel of this.#panels) panel.plot.close();
    this.#isClosed = true;
  }

  /** Without the panels in which no run has this metric. */
  #arrange(all) {
    const having = all.filter(({ key }) => this.answer.panels?.includes(key) ?? true);
    const wanted = having.length && !this.answer.error ? having : [{ key: "", title: "" }];
    if (!this.#hasNewPanels(wanted)) return;
    for (const panel of this.#panels) panel.plot.close();
    this.#panels = wanted.map((panel) => new Panel(this.metric, panel));
    fill(this.stages, this.#panels.map((panel) => panel.node));
    this.node.classList.toggle("faceted", wanted.length > 1);
    this.dress(this.overview);
  }

  #is(name) {
    return view.all(name).includes(this.metric);
  }

  #xName() {
    const x = xAxis(this.overview);
    return x === "wall-time" ? "wall-time (s)" : x;
  }

  #zoomedPanels() {
    return this.#panels.filter((panel) => yLimits(panel.zoomNames));
  }

  #hasEqualZooms() {
    return new Set(this.#panels.map((panel) => `${yLimits(panel.zoomNames)}`)).size === 1;
  }

  #entries() {
    const options = view.pick("stat", "band", "smooth", "bins", "common_range", "xlim", "logx");
    return [...this.selection(), ...options, ["x", xAxis(this.overview)], ["metric", this.metric]];
  }

  #asOnScreen() {
    const zoomEntry = ({ key, zoomNames }) =>
      this.#hasEqualZooms() ? ["ylim", `${yLimits(zoomNames)}`] : ["panel_ylim", `${yLimits(zoomNames)},${key}`];
    const colours = colourEntries([...new Map(this.lines.map((line) => [line.key, line])).values()]);
    const logy = ["logy", this.#is("logy") ? "1" : ""];
    return [...this.#entries(), logy, ...this.#zoomedPanels().map(zoomEntry), ...colours];
  }

  #copy() {
    const isLost = !this.#hasEqualZooms() && this.#zoomedPanels().length > 0;
    copyCommand("command", this.#asOnScreen(), isLost ? "rla plot cannot zoom one panel's y axis alone. A saved chart keeps that zoom." : "");
  }
}

/** What the chart cannot show. */
function caveats(lines, { logy }, { non_finite: gaps, not_numbers: texts, lacking, outside, disjoint }) {
  const isCut = logy && lines.some((line) => line.center.some((value) => value <= 0));
  return [
    gaps && `${gaps.count} NaN or ∞ in ${counted(gaps.runs, "run")}, from step ${gaps.step}`,
    texts && `${counted(texts, "text value")} not drawn`,
    lacking && `${counted(lacking, "run")} left out for having no numbers here`,
    outside && `${counted(outside, "line")} with no data in this range of x`,
    disjoint && `${counted(disjoint, "line")} left out for having no common range`,
    isCut && "a log axis hides values ≤ 0",
  ].filter(Boolean);
}

function averaging(lines, { bins }) {
  const shading = lines.some((line) => line.lowest) ? "; their extremes are shaded" : "";
  const limit = bins < Number(view.get("bins")) ? ", the most that this chart draws" : "";
  if (lines.length && bins) return `Points are averages within ${counted(bins, "bin")}${limit}${shading}.`;
  return lines.some((line) => line.is_averaged) ? `Points are averages of nearby rows${shading}.` : "";
}

/** As when the zoom was made for another environment. A log axis does without one that reaches zero. */
function isOutsideZoom(lines, { ylim, logy }) {
  if (!ylim || (logy && ylim[0] <= 0)) return false;
  const [low, high] = ylim.toSorted((one, other) => one - other);
  const drawn = (line) => [line.center, line.low, line.high, line.lowest, line.highest].filter(Boolean).flat();
  return lines.map(drawn).every((values) => values.every((value) => value < low) || values.every((value) => value > high));
}

function whyEmpty({ xName, xlim }) {
  const remedies = [
    xlim && "reset the zoom",
    view.all("hide").length && "show hidden lines",
    view.get("common_range") && "do without the common range",
    xName !== "time-step" && "try another x axis",
  ].filter(Boolean);
  return `Nothing to draw here${remedies.length ? `: ${remedies.join(", or ")}` : ""}.`;
}
