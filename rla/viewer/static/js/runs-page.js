// The table of runs, with what can be done to those that are ticked.

import { carry } from "./carried.js";
import { button, changeDetector, el, setOptions, setValue } from "./dom.js";
import { counted } from "./format.js";
import { errorState, noRuns, resetLink } from "./notices.js";
import { patch } from "./patch.js";
import { runsTable } from "./runs-table.js";
import { ask, isReport } from "./source.js";
import * as view from "./view.js";
import { removableChip } from "./widgets.js";

const PAGE_SIZE = 200;
// The ticks are part of the address, which has to stay short enough to send.
const MAX_TICKED_AT_ONCE = 100;

export function runsPage() {
  const hasChanged = changeDetector();
  const count = el("span.muted");
  const chips = el("span.chips");
  const add = el("select", { "aria-label": "Add a column", onchange: () => setColumns([...table.chosen, add.value]) });
  const chart = button("Chart these", chartTicked, { title: "Tick some runs first" });
  const compare = button("Compare two", compareTicked, { title: "Tick two or more runs first" });
  const tickAll = button("Tick all", () => setTicks([...view.all("pick"), ...found.map((row) => row.id)]), {
    title: `Ticks the runs of this list, if it has at most ${MAX_TICKED_AT_ONCE}`,
  });
  const untickAll = button("Clear ticks", () => setTicks([]));
  const search = el("input", {
    type: "search",
    id: "search",
    spellcheck: false,
    "aria-label": "Search runs",
    placeholder: "Search names, tags and notes",
    oninput: () => view.set({ find: search.value }, { replace: true }),
  });
  const bar = el("div.bar.runs-bar", {}, search, !isReport && [chart, compare, tickAll, untickAll], count, !isReport && [el("span.spacer"), chips, add]);
  const body = el("div.scroller");
  let table, found, asked;
  let limit = Number(carry("rows", body, () => [limit])[0] ?? PAGE_SIZE);

  async function update(root, version) {
    const entries = view.pick("task", "where", "column");
    // Ticking, sorting and searching need no new answer.
    const question = JSON.stringify([entries, version]);
    if (question !== asked || table.error) table = await ask("table", entries);
    asked = question;
    if (!hasChanged(table, location.hash, root.count)) return;
    setValue(search, view.get("find"));
    bar.hidden = !table.rows?.length;
    if (table.error) return patch(body, el("div.notice", {}, errorState(table.error), resetLink("Reset the view")));
    if (!table.rows.length) return patch(body, noRuns(root, view.pick("task", "where").length));
    const chip = (name) => removableChip(name, () => setColumns(table.chosen.filter((other) => other !== name)));
    patch(chips, table.chosen.map(chip));
    setOptions(add, [["", "Add a column…"], ...table.offered.map((name) => [name, name])], "");
    draw();
  }

  function draw() {
    found = searched(table.rows, view.get("find"));
    const left = found.length - limit;
    const more = button(`Show more (${left} left)`, () => ((limit += PAGE_SIZE * 2), draw()));
    const picked = new Set(view.all("pick"));
    const ticks = isReport && !picked.size ? null : { has: (row) => picked.has(row.id), tick };
    patch(body, runsTable(table, found, limit, ticks), left > 0 && el("div.below", {}, more));
    showTicked(picked.size);
  }

  function showTicked(total) {
    const here = total && ticked().length;
    const share = found.length < table.rows.length ? `${found.length} of ` : "";
    const counts = [share + counted(table.rows.length, "run"), here && `${here} ticked`, total > here && `${total - here} ticked outside this list`];
    patch(count, counts.filter(Boolean).join(", "));
    patch(compare, here > 2 ? `Compare ${here}` : "Compare two");
    [chart.disabled, compare.disabled, untickAll.disabled] = [!here, here < 2, !total];
    tickAll.disabled = !found.length || found.length > MAX_TICKED_AT_ONCE;
  }

  function tick(row, isTicked) {
    const others = view.all("pick").filter((id) => id !== row.id);
    setTicks(isTicked ? [...others, row.id] : others);
  }

  /** Draws at once, since each link of the table carries the ticks. */
  function setTicks(ids) {
    view.set({ pick: [...new Set(ids)], ...(!ids.length && { only: null }) }, { replace: true });
    draw();
  }

  /** Oldest first. A run that the filter leaves out keeps its tick, and is not among them. */
  function ticked() {
    const picked = new Set(view.all("pick"));
    return table.rows.filter((row) => picked.has(row.id));
  }

  function chartTicked() {
    location.hash = view.chartsLink(ticked());
  }

  function compareTicked() {
    const [run, ...other] = ticked().map((row) => row.id);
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
