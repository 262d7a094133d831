// Keys that work anywhere outside a text field, and the help that lists them.

import { button, el } from "./dom.js";
import { switchTheme } from "./theme.js";
import * as view from "./view.js";
import { plainTable } from "./widgets.js";

const KEYS = new Map([
  ["/", ["Filter the runs", () => document.getElementById("where").focus()]],
  ["m", ["Search the metrics, the runs or the trials", () => document.getElementById("search")?.focus()]],
  ["c", ["Charts", () => (location.hash = view.pageLink(null))]],
  ["s", ["Scores", () => (location.hash = view.pageLink("scores"))]],
  ["r", ["Runs", () => (location.hash = view.pageLink("runs"))]],
  ["w", ["Sweep", () => (location.hash = view.pageLink("sweep"))]],
  ["t", ["Light or dark", switchTheme]],
  ["?", ["This help", showHelp]],
]);
const ON_A_CHART = [
  ["← →", "Read a chart's values"],
  ["+ − 0", "Zoom in, out and back. With the mouse: drag, and double-click"],
];
const FILTERS = ["lr < 1e-3 and algo in ['ppo', 'sac']", "max(eval/return) > 100", "status == 'running' or 'best' in tags", "'ppo' in name"];

export function listenForKeys() {
  addEventListener("keydown", (event) => {
    const isTyping = event.target.matches?.("select, input:not([type=checkbox], [type=range])");
    if (isTyping && event.key === "Escape") {
      event.preventDefault();
      event.target.blur();
    }
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !KEYS.has(event.key)) return;
    event.preventDefault();
    KEYS.get(event.key)[1]();
  });
}

export function showHelp() {
  if (document.querySelector("dialog")) return;
  const rows = [...[...KEYS].map(([key, [meaning]]) => [key, meaning]), ...ON_A_CHART];
  const dialog = el(
    "dialog",
    { onclose: () => dialog.remove(), "aria-label": "Keys and filters" },
    el("h2", {}, "Keys"),
    plainTable(null, rows.map(([key, meaning]) => [el("kbd", {}, key), meaning])),
    el("h2", {}, "Filters, as for --where"),
    el("pre", {}, FILTERS.join("\n")),
    button("Close", () => dialog.close()),
  );
  document.body.append(dialog);
  dialog.showModal();
}
