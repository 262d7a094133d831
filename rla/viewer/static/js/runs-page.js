// The table of runs, with what can be done to those that are ticked.

import { button, changeDetector, el, fill, setOptions, setValue } from "./dom.js";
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
  const search = el("input", {
    type: "search",
    id: "search",
    spellcheck: false,
    "aria-label": "Search runs",
    placeholder: "Search names, tags and notes",
    oninput: () => view.set({ find: search.value }, { replace: true }),
  });
  const bar = el("div.bar.runs-bar", {}, search, count, !isReport && [chart, compare, el("span.spacer"), chips, add]);
  const body = el("div.scroller");
  let table, found;
  let limit = PAGE_SIZE;

  async function update(root) {
    table = await ask("table", view.pick("task", "where", "column"));
    if (!hasChanged(table, location.hash, root.count)) return;
    setValue(search, view.get("find"));
    bar.hidden = !table.rows?.length;
    if (table.error) return fill(body, el("div.notice", {}, errorState(table.error), resetLink("Reset the view")));
    if (!table.rows.length) return fill(body, noRuns(root, view.pick("task", "where").length));
    for (const id of ticked.keys()) if (!table.rows.some((row) => row.id === id)) ticked.delete(id);
    fill(chips, table.chosen.map((name) => removableChip(name, () => setColumns(table.chosen.filter((other) => other !== name)))));
    setOptions(add, [["", "Add a column…"], ...table.offered.map((name) => [name, name])], "");
    draw();
  }

  function draw() {
    found = searched(table.rows, view.get("find"));
    const left = found.length - limit;
    const more = button(`Show more (${left} left)`, () => ((limit += PAGE_SIZE * 2), draw()), { "data-focus": "more" });
    fill(body, runsTable(table, found, limit, isReport ? null : { has: (row) => ticked.has(row.id), tick }), left > 0 && el("div.below", {}, more));
    showTicked();
  }

  function tick(row, isTicked) {
    if (isTicked) ticked.set(row.id, row);
    else ticked.delete(row.id);
    showTicked();
  }

  function showTicked() {
    const share = found.length < table.rows.length ? `${found.length} of ` : "";
    count.textContent = share + counted(table.rows.length, "run") + (ticked.size ? `, ${ticked.size} ticked` : "");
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

/** Those that have every word, in any case. */
function searched(rows, text) {
  const words = text.toLowerCase().split(/\s+/);
  return rows.filter((row) => {
    const labels = [row.name, ...row.tags, row.note].join("\n").toLowerCase();
    return words.every((word) => labels.includes(word));
  });
}

function setColumns(names) {
  view.set({ column: names.length ? names : [""] });
}
