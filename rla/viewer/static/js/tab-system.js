// How busy the machine was during a run.

import { changeDetector, el } from "./dom.js";
import { byteUnit } from "./format.js";
import { emptyState } from "./notices.js";
import { Plot } from "./plot.js";
import { theme } from "./theme.js";

const X_NAME = "minutes";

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
    for (const { name, x, center } of readings) {
      if (!cards.has(name)) cards.set(name, newCard(name));
      const { plot, title } = cards.get(name);
      const [unit, size] = name.endsWith("_bytes") ? byteUnit(Math.max(...center)) : ["", 1];
      title.textContent = unit ? `${name.replace(/_bytes$/, "")} (${unit})` : name;
      const line = { index: 0, label: title.textContent, x: x.map((seconds) => seconds / 60), center: center.map((value) => value / size) };
      await plot.draw([line], { xName: X_NAME, xlim });
    }
  }

  function newCard(name) {
    const title = el("h3");
    const plot = new Plot(name, (zoom) => ((xlim = zoom.xlim === undefined ? xlim : zoom.xlim), draw()));
    grid.append(el("figure.card.small", {}, el("figcaption", {}, title), el("div.stage", {}, plot.node), el("footer.muted", {}, X_NAME)));
    return { plot, title };
  }

  const close = () => cards.forEach(({ plot }) => plot.close());
  return { node: el("div.scroller.padded", {}, grid, empty), question: "system", show, close };
}
