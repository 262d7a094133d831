// Draws and sorts the rows of runs.

import { button, el } from "./dom.js";
import { rounded } from "./format.js";
import { STATUS_MEANINGS } from "./run-notices.js";
import { isReport } from "./source.js";
import { literal, roundedApart } from "./spelling.js";
import * as view from "./view.js";
import { runLink, statusBadge, tagList } from "./widgets.js";

const NEWEST_FIRST = "-run.record_date";
const collator = new Intl.Collator("en", { numeric: true });

/** Draws the rows that were `found`. `ticks` has `has(row)` and `tick(row, isTicked)`, or is null for a table without boxes. */
export function runsTable(table, found, limit, ticks) {
  const columns = columnsOf(table);
  const order = view.get("sort", NEWEST_FIRST);
  const [isFalling, name] = [order.startsWith("-"), order.slice(1)];
  const sorting = columns.find((column) => column.name === name) ?? columns[0];
  const rows = found.toSorted((one, other) => compare(sorting.value(one), sorting.value(other), isFalling)).slice(0, limit);
  const shows = columns.map((column) => column.show ?? column.showAmong(rows));

  function heading(column) {
    // Of a metric or a date, the greatest is usually the one wanted.
    const isNextFalling = column === sorting ? !isFalling : Boolean(column.startsFalling);
    const sort = () => view.set({ sort: (isNextFalling ? "-" : "+") + column.name });
    const direction = column === sorting ? (isFalling ? "descending" : "ascending") : null;
    const label = button(column.label ?? column.name, sort, { title: column.name, "data-focus": `sort ${column.name}` });
    return el("th", { scope: "col", className: column.className, "aria-sort": direction, "data-key": column.name }, label);
  }

  function line(row) {
    const onchange = ({ target }) => ticks.tick(row, target.checked);
    const box = ticks && el("input", { type: "checkbox", checked: ticks.has(row), disabled: isReport, "aria-label": `Tick ${row.id}`, onchange });
    const cell = (column, at) => el("td", { className: column.className, "data-key": column.name }, shows[at](row));
    return el("tr", { "data-key": row.id }, box && el("td.tick", {}, box), columns.map(cell));
  }

  return el(
    "table.runs",
    {},
    el("thead", {}, el("tr", {}, ticks && el("td.tick"), columns.map(heading))),
    el("tbody", {}, rows.map(line)),
  );
}

function columnsOf({ columns, rows }) {
  const furthest = new Map();
  for (const { task, step } of rows) furthest.set(task, Math.max(furthest.get(task) ?? 0, step ?? 0));
  const fact = (key, label, show, more) => ({ name: `run.${key}`, label, value: (row) => row[key], show, ...more });
  const name = (row) => el("span.clipped.run-name", { title: row.name }, row.name);
  const notes = (row) => [row.tags.map(tagFilter), el("span.muted.clipped", { title: row.note }, row.note)];
  const given = columns.map((column, place) => valueColumn(column, place, rows));
  return [
    fact("record_date", "run", (row) => runLink(row.id, row.record_date), { startsFalling: true }),
    rows.some((row) => row.name) && fact("name", columns.some((column) => column.name === "name") ? "run.name" : "name", name),
    furthest.size > 1 && fact("task", "task", (row) => el("span.clipped", { title: row.task }, row.task)),
    fact("status", "status", (row) => el("span", { title: STATUS_MEANINGS.get(row.status) }, statusBadge(row.status))),
    fact("step", "step", (row) => progress(row.step, furthest.get(row.task)), { className: "number", startsFalling: true }),
    // Results before parameters, or many parameters would push them out of the window.
    ...given.filter((column) => column.startsFalling),
    ...given.filter((column) => !column.startsFalling),
    rows.some((row) => row.tags.length || row.note) &&
      fact("tags", "tags and note", notes, { value: (row) => row.tags.join() + row.note || null }),
  ].filter(Boolean);
}

/** A click narrows the filter to the runs that have the tag. */
function tagFilter(tag) {
  if (isReport) return tagList([tag]);
  const [condition, where] = [`'${tag.replace(/[\\']/g, "\\$&")}' in run.tags`, view.get("where")];
  const narrowed = !where || where === condition ? condition : `(${where}) and ${condition}`;
  return el("a.tag", { href: view.link({ where: narrowed, hide: null }), title: "Only runs with this tag" }, tag);
}

function valueColumn({ name, is_exact: isExact }, place, rows) {
  const value = (row) => row.cells[place];
  const isNumber = rows.some((row) => typeof value(row) === "number");
  const showAmong = (shown) => {
    const spelt = isExact ? literal : roundedApart(shown.map(value));
    const text = (row) => (isExact && row.quoted.includes(place) ? `"${value(row)}"` : spelt(value(row)));
    return (row) => el(value(row) === null ? "span.absent" : "span.clipped", { title: value(row) }, text(row));
  };
  return { name, value, showAmong, className: isNumber ? "number" : null, startsFalling: !isExact };
}

/** A run does not record how far it means to go, so the bar is measured against its task's furthest run. */
function progress(step, furthest) {
  const title = `The task's furthest run is at ${rounded(furthest)}`;
  return el("span.progress", { title }, rounded(step), el("progress", { max: furthest || 1, value: Math.max(step ?? 0, 0) }));
}

/** As `rla ls --sort`: numbers, then text, and in either direction what is missing or NaN comes last. */
function compare(one, other, isFalling) {
  const [first, second] = [one, other].map((value) => (value === "inf" ? Infinity : value === "-inf" ? -Infinity : value));
  const [isFirstMissing, isSecondMissing] = [first, second].map((value) => value === null || value === "nan");
  if (isFirstMissing || isSecondMissing) return isFirstMissing - isSecondMissing;
  const [isFirstText, isSecondText] = [first, second].map((value) => typeof value === "string");
  const rising = isFirstText && isSecondText ? collator.compare(first, second) : isFirstText - isSecondText || first - second || 0;
  return isFalling ? -rising : rising;
}
