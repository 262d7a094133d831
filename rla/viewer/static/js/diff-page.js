// What sets two runs apart.

import { changeDetector, el, fill } from "./dom.js";
import { exact, rounded } from "./format.js";
import { errorState } from "./notices.js";
import { ask } from "./source.js";
import * as view from "./view.js";
import { plainTable, runLink, section } from "./widgets.js";

const LINE_KINDS = { "+": "span.added", "-": "span.removed", "@": "span.hunk" };

export function diffPage() {
  const node = el("div.page.scroller.padded");
  const hasChanged = changeDetector();

  async function update() {
    const diff = await ask("diff", view.pick("run", "other"));
    if (!hasChanged(diff)) return;
    if (diff.error) return fill(node, errorState(diff.error));
    const table = (rows, format) => {
      const header = ["", ...diff.runs.map((run) => runLink(run.id, `${run.name ?? run.task} ${run.record_date}`))];
      return plainTable(header, rows.map(([key, ...sides]) => [key, ...sides.map((value) => format(value ?? "None"))]), "sides");
    };
    fill(
      node,
      el("div.row.title", {}, el("h1", {}, "What differs between two runs"), el("a.button", { href: view.chartsLink(diff.runs) }, "Chart both")),
      part("Parameters", diff.params, (rows) => table(rows, exact)),
      part("Source", diff.source && Object.entries(diff.source), (files) => files.map(fileDiff)),
      part("Results", diff.results, (rows) => table(rows, rounded)),
      part("Packages", diff.packages, (rows) => table(rows, exact)),
    );
  }

  return { node, update };
}

function part(title, changes, draw) {
  return section(title, changes?.length ? draw(changes) : el("p.muted", {}, changes ? "The same." : "Not recorded for both runs."));
}

function fileDiff([name, text]) {
  // The first two lines of a unified diff only repeat the name.
  const lines = text.split("\n").slice(text.startsWith("--- ") ? 2 : 0);
  const shown = lines.map((line) => el(LINE_KINDS[line[0]] ?? "span", {}, `${line}\n`));
  return el("details", { open: lines.length < 400 }, el("summary", {}, name), el("pre.diff", {}, shown));
}
