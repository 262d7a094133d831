// One chart's drawing area, on top of the chart library.

import { el } from "./dom.js";
import { attachPointer } from "./pointer.js";
import { themeColour } from "./theme.js";
import { traceClass, traces } from "./traces.js";

const MARGIN = { l: 52, r: 14, t: 6, b: 24 };
// In pixels, what a tick's label needs along each axis.
const LABEL_ROOM = { x: 38, y: 18 };
const MAX_TICKS = 7;
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false, showAxisRangeEntryBoxes: false };

const library = new Promise((resolve) => {
  if (window.Plotly) resolve(window.Plotly);
  else document.getElementById("chart-library").addEventListener("load", () => resolve(window.Plotly));
});

export class Plot {
  /** `onZoom` gets `{ xlim, ylim }`: a range for each axis that changed, or null for one that shows all again. */
  constructor(label, onZoom) {
    this.canvas = el("div.canvas");
    this.node = el("div.plot", { tabIndex: 0, role: "img", "aria-label": label }, this.canvas);
    this.onZoom = onZoom;
    this.lines = [];
    this.revision = 0;
    this.pointer = attachPointer(this);
    this.sizeWatcher = new ResizeObserver(() => this.#redraw({ ifResized: true }));
    this.sizeWatcher.observe(this.node);
  }

  /**
   * A line has `index`, `label`, `x` and `center`. It may have a band (`low`, `high`), the extremes behind its
   * averages (`lowest`, `highest`), `n`, the `breaks` at which a new piece begins, and `isStepped`.
   */
  async draw(lines, axes) {
    await this.pointer.released();
    Object.assign(this, { lines, axes });
    await this.#redraw();
  }

  highlight(chosen) {
    for (const group of this.canvas.querySelectorAll(".scatterlayer .trace")) {
      const isChosen = !chosen || [...group.classList].some((name) => name.startsWith(traceClass(chosen)));
      group.classList.toggle("dimmed", !isChosen);
    }
  }

  /** Between an axis' values and shares of its length, from 0 to 1. Null before the first drawing. */
  scale(name) {
    const axis = this.canvas.layout?.[`${name}axis`];
    if (!axis?.range) return null;
    const [low, high] = axis.range;
    const [forward, back] = axis.type === "log" ? [Math.log10, (value) => 10 ** value] : [Number, Number];
    return { share: (value) => (forward(value) - low) / (high - low), value: (share) => back(low + share * (high - low)) };
  }

  /** The part of the window inside the axes. */
  area() {
    return (this.canvas.querySelector(".nsewdrag") ?? this.node).getBoundingClientRect();
  }

  close() {
    this.axes = null;
    this.sizeWatcher.disconnect();
    this.pointer.hide();
    window.Plotly?.purge(this.canvas);
  }

  #size() {
    return `${this.node.clientWidth} ${this.node.clientHeight}`;
  }

  async #redraw({ ifResized = false } = {}) {
    const plotly = await library;
    if (!this.axes || !this.node.clientWidth || (ifResized && this.#size() === this.drawnSize)) return;
    const isFirst = !this.drawnSize;
    this.drawnSize = this.#size();
    await plotly.react(this.canvas, traces(this.lines, this.axes.logy), this.#layout(), CONFIG);
    if (!isFirst || !this.axes) return;
    this.canvas.on("plotly_relayout", (changes) => this.#zoomed(changes));
    this.canvas.on("plotly_doubleclick", () => this.onZoom({ xlim: null, ylim: null }));
  }

  #zoomed(changes) {
    const zoom = {};
    for (const name of ["x", "y"]) {
      if (Object.keys(changes).some((key) => key.startsWith(`${name}axis.range`))) {
        zoom[`${name}lim`] = [0, 1].map(this.scale(name).value);
      }
    }
    if (zoom.xlim || zoom.ylim) this.onZoom(zoom);
  }

  #layout() {
    const { logx, logy, xlim, ylim, isFromZero } = this.axes;
    const isLarge = this.lines.some((line) => line.center.some((value) => Math.abs(value) >= 1000 && !logy));
    const lengths = { x: this.node.clientWidth - MARGIN.l - MARGIN.r, y: this.node.clientHeight - MARGIN.t - MARGIN.b };
    const ticks = (name, limits, parts) => logTicks(decadesOf(limits, this.lines, parts), lengths[name] / LABEL_ROOM[name]);
    const xTicks = logx && ticks("x", xlim, ["x"]);
    const yTicks = logy && ticks("y", ylim, ["center", "low", "high", "lowest", "highest"]);
    return {
      width: this.node.clientWidth,
      height: this.node.clientHeight,
      margin: MARGIN,
      // When it sees no new data, the library forgets the ranges of its axes.
      datarevision: ++this.revision,
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: getComputedStyle(this.node).fontFamily, size: 11, color: themeColour("muted") },
      showlegend: false,
      hovermode: false,
      xaxis: { ...axis(logx, xlim, "SI"), ...xTicks },
      yaxis: { ...axis(logy, ylim, isLarge ? "SI" : "e"), ...yTicks, automargin: "left", rangemode: isFromZero ? "tozero" : "normal" },
    };
  }
}

/** How many powers of ten a log axis spans, which shows these `parts` of the lines. */
function decadesOf(limits, lines, parts) {
  const values = limits?.every((end) => end > 0) ? limits : lines.flatMap((line) => parts.flatMap((part) => line[part] ?? []));
  const positive = values.filter((value) => value > 0);
  if (!positive.length) return 0;
  const [least, most] = [Math.min, Math.max].map((pick) => positive.reduce((one, other) => pick(one, other)));
  return Math.log10(most) - Math.log10(least);
}

/** The library would label up to nine ticks in a decade, however short that is. `room` is in labels. */
function logTicks(decades, room) {
  // From here on, at least two of 1, 2 and 5 are on the axis. Below, ticks are evenly spaced numbers.
  if (decades < Math.log10(5)) return { nticks: Math.min(Math.max(Math.floor(room / 2), 3), MAX_TICKS) };
  if (decades <= 3 && (room / decades) * Math.log10(2) >= 1) return { dtick: "D2" };
  return { dtick: Math.ceil(decades / Math.min(Math.max(room, 1), MAX_TICKS)) };
}

function axis(isLog, limits, exponentformat) {
  const range = limits && isLog ? limits.map(Math.log10) : limits && [...limits];
  return {
    type: isLog ? "log" : "linear",
    ...(range?.every(Number.isFinite) ? { range } : { autorange: true }),
    gridcolor: themeColour("grid"),
    zeroline: false,
    ticklabelstandoff: 3,
    automargin: false,
    minorloglabels: "complete",
    exponentformat,
    nticks: MAX_TICKS,
  };
}
