// A chart of separate points, each of which can be read and opened. The chart library draws its axes, and zooms.

import { axis, baseLayout, CONFIG, LABEL_ROOM, library, logTicks, MARGIN, scaleOf } from "./axes.js";
import { el } from "./dom.js";
import { paintSpots, paintSteps, penFor } from "./marks.js";
import { themeColour } from "./theme.js";
import { hideTooltip, showBeside } from "./tooltip.js";

// In pixels: the strip below the y axis for the points that have no y, and how far the mouse may be from a point.
const STRIP = 24;
const REACH = 14;
const CHARACTER_WIDTH = 7;
const PADDING = 0.06;

export class Scatter {
  /** `describe` gives the tooltip of a point, and `open` is called when one is chosen. */
  constructor(label, describe, open) {
    this.canvas = el("div.canvas");
    this.marks = el("canvas.marks");
    this.ring = el("div.spot", { hidden: true });
    this.node = el("div.plot", { tabIndex: 0, role: "img", "aria-label": label }, this.canvas, this.marks, this.ring);
    Object.assign(this, { describe, open, spots: [], zoom: {} });
    this.node.onpointermove = (event) => this.#point(event.buttons ? null : this.#nearest(event));
    this.node.onpointerleave = this.node.onblur = () => this.#point(null);
    this.node.onclick = (event) => this.#choose(this.#nearest(event));
    this.node.onkeydown = (event) => this.#press(event);
    this.sizeWatcher = new ResizeObserver(() => this.#size() === this.drawnSize || this.#redraw());
    this.sizeWatcher.observe(this.node);
  }

  /**
   * A point has `x`, `y` and a `shape`; one whose `y` is null lies in a strip of its own. A `nudge` moves it right,
   * in pixels. `axes` has the `scale` of x, with `labels` if that is "category", and `logy`. It may have `steps`, the
   * corners of a line. A zoom lasts until their `subject` changes.
   */
  draw(points, axes) {
    if (axes.subject !== this.axes?.subject || axes.logy !== this.axes?.logy || axes.scale !== this.axes?.scale) this.zoom = {};
    Object.assign(this, { points, axes });
    return this.#redraw();
  }

  close() {
    this.axes = null;
    this.sizeWatcher.disconnect();
    this.#point(null);
    window.Plotly?.purge(this.canvas);
  }

  #size() {
    return `${this.node.clientWidth} ${this.node.clientHeight}`;
  }

  async #redraw() {
    const plotly = await library;
    if (!this.axes || !this.node.clientWidth) return;
    const isFirst = !this.drawnSize;
    this.drawnSize = this.#size();
    await plotly.react(this.canvas, [], this.#layout(), CONFIG);
    if (!this.axes) return;
    this.#paint();
    if (!isFirst) return;
    this.canvas.on("plotly_relayout", () => this.#zoomTo({ x: this.#range("x"), y: this.#range("y") }));
    this.canvas.on("plotly_doubleclick", () => this.#zoomTo({}));
  }

  #range(name) {
    return [0, 1].map(scaleOf(this.canvas, name).value);
  }

  #zoomTo(zoom) {
    this.zoom = zoom;
    this.#redraw();
  }

  #layout() {
    const { scale, labels, logy } = this.axes;
    const [width, height] = [this.node.clientWidth - MARGIN.l - MARGIN.r, this.node.clientHeight - MARGIN.t - MARGIN.b];
    const [xs, ys] = ["x", "y"].map((name) => this.points.map((point) => point[name]));
    const xlim = this.zoom.x ?? (scale === "category" ? [-0.5, labels.length - 0.5] : limitsOf(xs, scale === "log"));
    const ylim = this.zoom.y ?? limitsOf(ys, logy);
    const hasStrip = ys.includes(null);
    const xTicks = scale === "category" ? namedTicks(labels, xlim, width) : numberTicks(xs, xlim, scale === "log", width / LABEL_ROOM.x);
    const yTicks = logy && numberTicks(ys, ylim, true, height / LABEL_ROOM.y);
    const stripLabel = { text: "bad", xref: "paper", yref: "paper", x: 0, y: 0, xanchor: "right", yanchor: "bottom", showarrow: false };
    return {
      ...baseLayout(this.node),
      xaxis: { ...axis(scale === "log", xlim, notation(xlim, scale === "log")), ...xTicks, anchor: "free", position: 0 },
      yaxis: { ...axis(logy, ylim, notation(ylim, logy)), ...yTicks, automargin: "left", domain: [hasStrip ? STRIP / height : 0, 1] },
      annotations: hasStrip ? [{ ...stripLabel, font: { color: themeColour("bad") } }] : [],
    };
  }

  #paint() {
    const [xScale, yScale] = ["x", "y"].map((name) => scaleOf(this.canvas, name));
    const [whole, area] = [this.node, this.canvas.querySelector(".nsewdrag")].map((node) => node.getBoundingClientRect());
    const [left, bottom] = [area.x - whole.x, area.bottom - whole.y];
    const place = (point) => ({
      point,
      shape: point.shape,
      left: left + xScale.share(point.x) * area.width + (point.nudge ?? 0),
      top: point.y === null ? bottom + STRIP / 2 + 2 : bottom - yScale.share(point.y) * area.height,
    });
    const isWithin = (share) => share >= 0 && share <= 1;
    const inSight = this.points.filter(({ x, y }) => isWithin(xScale.share(x)) && (y === null || isWithin(yScale.share(y))));
    this.spots = inSight.map(place).sort((one, other) => one.left - other.left || one.top - other.top);
    const pen = penFor(this.marks, whole.width, whole.height);
    pen.save();
    pen.rect(left, bottom - area.height, area.width, area.height);
    pen.clip();
    paintSteps(pen, (this.axes.steps ?? []).map(place));
    pen.restore();
    paintSpots(pen, this.spots);
    if (this.pointed) this.#point(this.spots.find((spot) => spot.point.key === this.pointed.point.key));
  }

  #nearest({ clientX, clientY }) {
    const { x, y } = this.node.getBoundingClientRect();
    let [nearest, least] = [null, REACH];
    for (const spot of this.spots) {
      const distance = Math.hypot(x + spot.left - clientX, y + spot.top - clientY);
      if (distance < least) [nearest, least] = [spot, distance];
    }
    return nearest;
  }

  #point(spot) {
    const hadOne = Boolean(this.pointed);
    this.pointed = spot;
    this.ring.hidden = !spot;
    this.node.classList.toggle("pointing", Boolean(spot));
    if (!spot) return hadOne && hideTooltip();
    Object.assign(this.ring.style, { left: `${spot.left}px`, top: `${spot.top}px` });
    const { x, y } = this.node.getBoundingClientRect();
    showBeside(x + spot.left, y + spot.top, this.describe(spot.point));
  }

  #choose(spot) {
    if (spot) this.open(spot.point);
  }

  #press(event) {
    const move = (step) => this.#point(this.spots.at((this.spots.indexOf(this.pointed) + step) % this.spots.length));
    const keys = {
      ArrowLeft: () => move(this.pointed ? -1 : 0),
      ArrowRight: () => move(1),
      Enter: () => this.#choose(this.pointed),
      0: () => this.#zoomTo({}),
    };
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  }
}

/** With some room around the values. */
function limitsOf(values, isLog) {
  const [forward, back] = isLog ? [Math.log10, (value) => 10 ** value] : [Number, Number];
  const placed = values.filter((value) => value !== null).map(forward).filter(Number.isFinite);
  if (!placed.length) return [0, 1].map(back);
  const [low, high] = [Math.min, Math.max].map((pick) => placed.reduce((one, other) => pick(one, other)));
  const room = (high - low) * PADDING || Math.abs(low) * PADDING || 1;
  return [low - room, high + room].map(back);
}

const notation = (limits, isLog) => (!isLog && limits.some((end) => Math.abs(end) >= 1000) ? "SI" : "e");

/** `room` is in labels. There is no trial, and no layer, number 1.5. */
function numberTicks(values, [low, high], isLog, room) {
  if (isLog) return logTicks(Math.log10(high / low), room);
  return high - low < 7 && values.every(Number.isInteger) && { dtick: 1 };
}

/** Of many categories only some are named. A tooltip has the whole name. */
function namedTicks(labels, [low, high], width) {
  const inSight = [...labels.keys()].filter((place) => place >= low && place <= high);
  const longest = inSight.reduce((most, place) => Math.max(most, labels[place].length), 1);
  const every = Math.ceil((inSight.length * (Math.min(longest, 6) + 1) * CHARACTER_WIDTH) / width);
  const tickvals = inSight.filter((_, at) => at % every === 0);
  const most = Math.max(Math.floor(width / tickvals.length / CHARACTER_WIDTH), 2);
  const cut = (label) => (label.length > most ? `${label.slice(0, most - 1)}…` : label);
  return { tickvals, ticktext: tickvals.map((place) => asText(cut(labels[place]))), tickangle: 0 };
}

/** The library reads a label as markup. */
const asText = (label) => label.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
