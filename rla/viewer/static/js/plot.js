// One chart's drawing area, on top of the chart library.

import { axis, baseLayout, CONFIG, LABEL_ROOM, library, logTicks, MARGIN, scaleOf } from "./axes.js";
import { el } from "./dom.js";
import { attachPointer } from "./pointer.js";
import { traceClass, traces } from "./traces.js";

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

  scale(name) {
    return scaleOf(this.canvas, name);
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
      ...baseLayout(this.node),
      // When it sees no new data, the library forgets the ranges of its axes.
      datarevision: ++this.revision,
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
