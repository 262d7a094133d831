// Small parts that several pages share.

import { button, el } from "./dom.js";
import * as view from "./view.js";

export const statusBadge = (status) => el("span.status", { "data-status": status }, status);
export const tagList = (tags) => tags.map((tag) => el("span.tag", {}, tag));
export const runLink = (id, ...label) => el("a", { href: view.pageLink("run", { run: id }), "data-focus": id }, label);
export const section = (title, ...content) => el("section.panel", {}, el("h2", {}, title), content);

/** Writing the same text again would end a reader's selection. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function removableChip(name, remove) {
  const cross = button("×", remove, { "aria-label": `Remove ${name}`, "data-focus": `chip ${name}` });
  return el("span.chip", { title: name }, el("span", {}, name.replace(/^run\./, "")), cross);
}

/** The first cell of each row is its heading. Without `header`, the table has none. */
export function plainTable(header, rows, className = "") {
  const row = ([first, ...rest]) =>
    el("tr", {}, el("th", { scope: "row" }, first), rest.map((value) => el("td", {}, value)));
  return el(
    "table",
    { className: `plain ${className}` },
    header && el("thead", {}, el("tr", {}, header.map((name) => el("th", { scope: "col" }, name)))),
    el("tbody", {}, rows.map(row)),
  );
}
