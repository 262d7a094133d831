// How busy the machine was during a run.

import { carryLimits } from "./carried.js";
import { changeDetector, el } from "./dom.js";
import { byteUnit, duration, rounded } from "./format.js";
import { emptyState } from "./notices.js";
import { patch } from "./patch.js";
import { Plot } from "./plot.js";
import { theme } from "./theme.js";

const TIME_UNITS = [["hours", 3600], ["minutes", 60], ["seconds", 1]];

export function systemTab() {
  const cards = new Map();
  const grid = el("div.grid");
  const empty = emptyState("No system metrics", "rla samples them every 30 seconds, unless SYSTEM_METRICS is false. RLAssistant kept none.");
  const hasChanged = changeDetector();
  let readings = [];
  // In seconds, since the axis changes its unit as a run goes on.
  let zoomed = carryLimits("system_xlim", grid, () => zoomed);
  let tick = 1;

  async function show(answer) {
    ({ readings } = answer);
    empty.hidden = readings.length > 0;
    if (hasChanged(readings, theme())) await draw();
  }

  async function draw() {
    const end = Math.max(...readings.map(({ x }) => x.at(-1)), 1);
    const [timeUnit, seconds] = TIME_UNITS.find(([, length]) => end >= 3 * length) ?? TIME_UNITS.at(-1);
    tick = seconds;
    const xlim = (zoomed ?? [-0.02 * end, 1.02 * end]).map((limit) => limit / tick);
    for (const { name, x, center, breaks } of readings) {
      if (!cards.has(name)) cards.set(name, newCard(name));
      const { plot, title, footer } = cards.get(name);
      const highest = Math.max(...center);
      const [unit, size] = name.endsWith("_bytes") ? byteUnit(highest) : ["", 1];
      const label = unit ? `${name.replace(/_bytes$/, "")} (${unit})` : name;
      // A peak may be too narrow to point at.
      const [word, extreme] = /(free|available)_bytes$/.test(name) ? ["lowest", Math.min(...center)] : ["highest", highest];
      const peak = `${word} ${rounded(extreme / size, 3)} at ${duration(x[center.indexOf(extreme)])}`;
      patch(title, label);
      patch(footer, el("span", {}, `${timeUnit} since the start`), el("span.peak", {}, peak));
      const line = { index: 0, label, breaks, x: x.map((time) => time / tick), center: center.map((value) => value / size) };
      await plot.draw([line], { xName: timeUnit, xlim, isFromZero: true });
    }
  }

  function zoom({ xlim }) {
    if (xlim !== undefined) zoomed = xlim && xlim.map((limit) => limit * tick);
    draw();
  }

  function newCard(name) {
    const [title, footer] = [el("h3"), el("footer.muted")];
    const plot = new Plot(name, zoom);
    grid.append(el("figure.card.small", {}, el("figcaption", {}, title), el("div.stage", {}, plot.node), footer));
    return { plot, title, footer };
  }

  const close = () => cards.forEach(({ plot }) => plot.close());
  return { node: el("div.scroller.padded", {}, grid, empty), question: "system", show, close };
}
