// One metric's chart, with its buttons.

import { button, el, fill } from "./dom.js";
import { counted } from "./format.js";
import { errorState, toast } from "./notices.js";
import { Plot } from "./plot.js";
import { ask, isReport } from "./source.js";
import { theme } from "./theme.js";
import * as view from "./view.js";
import { isZoomed, setZoom, xLimits, yLimits } from "./zoom.js";

export class ChartCard {
  /** `selection` gives the entries of the view that choose the runs. */
  constructor(metric, selection) {
    Object.assign(this, { metric, selection });
    this.plot = new Plot(`${metric}. Arrow keys read values; plus, minus and zero zoom.`, (zoom) => setZoom(metric, zoom));
    this.toggles = {
      logy: button("log", () => view.toggle("logy", metric), { title: "Logarithmic y axis" }),
      pin: button("pin", () => view.toggle("pin", metric), { title: "Keep this chart at the top" }),
      wide: button("large", () => view.toggle("wide", metric), { title: "Use the whole width" }),
    };
    this.reset = button("Reset zoom", () => setZoom(metric, { xlim: null, ylim: null }), { className: "accent" });
    this.xLabel = el("span.muted");
    this.message = el("div.message");
    this.caveat = el("span.caveat");
    this.node = el(
      "figure.card.loading",
      { "data-metric": metric },
      el("figcaption", {}, el("h3", { title: metric }, metric), el("span.tools", {}, Object.values(this.toggles))),
      el("div.stage", {}, this.plot.node, this.message),
      el("footer", {}, this.xLabel, this.caveat, el("span.tools", {}, this.reset, !isReport && button("Copy as command", () => this.#copy()))),
    );
  }

  /** Shows what needs no answer from the server. */
  dress() {
    for (const [name, toggle] of Object.entries(this.toggles)) toggle.ariaPressed = this.#is(name);
    this.node.classList.toggle("wide", this.#is("wide"));
    this.reset.hidden = !isZoomed(this.metric);
    this.xLabel.textContent = xName();
  }

  /** Asks and draws only what has changed. `legend` lists the view's lines; `version` is the data's. */
  async update(legend, version) {
    const entries = this.#entries();
    const asked = JSON.stringify([entries, version]);
    if (asked !== this.asked) {
      this.answer = await ask("curves", entries);
      this.asked = asked;
    }
    const axes = { xName: xName(), logx: view.get("logx"), logy: this.#is("logy"), xlim: xLimits(), ylim: yLimits(this.metric) };
    const lines = (this.answer.lines ?? []).flatMap((line) => {
      const index = legend.findIndex(({ key }) => key === line.key);
      return index < 0 ? [] : [{ ...line, index, label: legend[index].label }];
    });
    const { error, non_finite, not_numbers } = this.answer;
    const drawn = JSON.stringify([lines, axes, theme(), error, non_finite, not_numbers]);
    if (drawn === this.drawn) return;
    await this.plot.draw(lines, axes);
    this.drawn = drawn;
    const nothing = el("p.muted", {}, "Nothing to draw here. Try another x axis, reset the zoom, or show hidden lines.");
    fill(this.message, this.answer.error ? errorState(this.answer.error) : !lines.length && nothing);
    this.caveat.textContent = this.caveat.title = caveats(lines, axes, this.answer).join("; ");
    this.node.classList.remove("loading");
  }

  #is(name) {
    return view.all(name).includes(this.metric);
  }

  #entries() {
    return [...this.selection(), ...view.pick("x", "stat", "band", "smooth", "xlim"), ["metric", this.metric]];
  }

  async #copy() {
    const look = [...view.pick("logx"), ["logy", this.#is("logy") ? "1" : ""], ["ylim", yLimits(this.metric)?.join() ?? ""]];
    const answer = await ask("command", [...this.#entries(), ...look]).catch((error) => ({ error: error.message }));
    if (answer.error) return toast(answer.error);
    const isCopied = await navigator.clipboard.writeText(answer.command).then(() => true, () => false);
    toast(el("b", {}, isCopied ? "Copied" : "The browser refused the clipboard. Copy this:"), el("code", {}, answer.command));
  }
}

/** What the chart cannot show. */
function caveats(lines, { logy }, { non_finite: gaps, not_numbers: texts }) {
  const isCut = logy && lines.some((line) => line.center.some((value) => value <= 0));
  return [
    gaps && `${gaps.count} NaN or ∞ in ${counted(gaps.runs, "run")}, from step ${gaps.step}`,
    texts && `${counted(texts, "text value")} not drawn`,
    isCut && "a log axis hides values ≤ 0",
  ].filter(Boolean);
}

function xName() {
  const x = view.get("x", "time-step");
  return x === "wall-time" ? "wall-time (s)" : x;
}
