// How busy the machine was during a run.

import { changeDetector, el } from "./dom.js";
import { byteUnit } from "./format.js";
import { emptyState } from "./notices.js";
import { Plot } from "./plot.js";
import { theme } from "./theme.js";

const TIME_UNITS = [["hours", 3600], ["minutes", 60], ["seconds", 1]];

export function systemTab() {
  const cards = new Map();
  const grid = el("div.grid");
  const empty = emptyState("No system metrics", "rla samples them every 30 seconds, unless SYSTEM_METRICS is false. RLAssistant kept none.");
  const hasChanged = changeDetector();
  let readings = [];
  let xlim = null;

  async function show(answer) {
    ({ readings } = answer);
    empty.hidden = readings.length > 0;
    if (hasChanged(readings, theme())) await draw();
  }

  async function draw() {
    const end = Math.max(...readings.map(({ x }) => x.at(-1)), 1);
    const [xName, tick] = TIME_UNITS.find(([, seconds]) => end >= 3 * seconds) ?? TIME_UNITS.at(-1);
    for (const { name, x, center } of readings) {
      if (!cards.has(name)) cards.set(name, newCard(name));
      const { plot, title, footer } = cards.get(name);
      const [unit, size] = name.endsWith("_bytes") ? byteUnit(Math.max(...center)) : ["", 1];
      title.textContent = unit ? `${name.replace(/_bytes$/, "")} (${unit})` : name;
      const line = { index: 0, label: title.textContent, x: x.map((seconds) => seconds / tick), center: center.map((value) => value / size) };
      footer.textContent = xName;
      await plot.draw([line], { xName, xlim: xlim ?? [-0.02, 1.02].map((share) => (share * end) / tick), isFromZero: true });
    }
  }

  function newCard(name) {
    const [title, footer] = [el("h3"), el("footer.muted")];
    const plot = new Plot(name, (zoom) => ((xlim = zoom.xlim === undefined ? xlim : zoom.xlim), draw()));
    grid.append(el("figure.card.small", {}, el("figcaption", {}, title), el("div.stage", {}, plot.node), footer));
    return { plot, title, footer };
  }

  const close = () => cards.forEach(({ plot }) => plot.close());
  return { node: el("div.scroller.padded", {}, grid, empty), question: "system", show, close };
}
