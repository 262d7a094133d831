// The table of runs, with what can be done to those that are ticked.

import { button, changeDetector, el, fill, setOptions } from "./dom.js";
import { counted } from "./format.js";
import { errorState, noRuns, resetLink } from "./notices.js";
import { runsTable } from "./runs-table.js";
import { ask, isReport } from "./source.js";
import * as view from "./view.js";
import { removableChip } from "./widgets.js";

const PAGE_SIZE = 200;

export function runsPage() {
  const ticked = new Map();
  const hasChanged = changeDetector();
  const count = el("span.muted");
  const chips = el("span.chips");
  const add = el("select", { "aria-label": "Add a column", onchange: () => setColumns([...table.chosen, add.value]) });
  const chart = button("Chart these", chartTicked, { title: "Tick some runs first" });
  const compare = button("Compare two", compareTicked, { title: "Tick exactly two runs first" });
  const bar = el("div.bar", {}, count, !isReport && [chart, compare, el("span.spacer"), chips, add]);
  const body = el("div.scroller");
  let table;
  let limit = PAGE_SIZE;

  async function update(root) {
    table = await ask("table", view.pick("task", "where", "column"));
    if (!hasChanged(table, location.hash, root.count)) return;
    bar.hidden = !table.rows?.length;
    if (table.error) return fill(body, el("div.notice", {}, errorState(table.error), resetLink("Reset the view")));
    if (!table.rows.length) return fill(body, noRuns(root, view.pick("task", "where").length));
    for (const id of ticked.keys()) if (!table.rows.some((row) => row.id === id)) ticked.delete(id);
    fill(chips, table.chosen.map((name) => removableChip(name, () => setColumns(table.chosen.filter((other) => other !== name)))));
    setOptions(add, [["", "Add a column…"], ...table.offered.map((name) => [name, name])], "");
    draw();
  }

  function draw() {
    const left = table.rows.length - limit;
    const more = button(`Show more (${left} left)`, () => ((limit += PAGE_SIZE * 2), draw()), { "data-focus": "more" });
    fill(body, runsTable(table, limit, isReport ? null : { has: (row) => ticked.has(row.id), tick }), left > 0 && el("div.below", {}, more));
    showTicked();
  }

  function tick(row, isTicked) {
    if (isTicked) ticked.set(row.id, row);
    else ticked.delete(row.id);
    showTicked();
  }

  function showTicked() {
    count.textContent = counted(table.rows.length, "run") + (ticked.size ? `, ${ticked.size} ticked` : "");
    [chart.disabled, compare.disabled] = [!ticked.size, ticked.size !== 2];
  }

  function chartTicked() {
    location.hash = view.chartsLink([...ticked.values()]);
  }

  function compareTicked() {
    const [run, other] = table.rows.map((row) => row.id).filter((id) => ticked.has(id));
    location.hash = view.pageLink("diff", { run, other });
  }

  return { node: el("div.page", {}, bar, body), update };
}

function setColumns(names) {
  view.set({ column: names.length ? names : [""] });
}
