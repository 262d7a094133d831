// The bar at the top: pages, the task, the filter and the state of the root.

import { carriedEntries } from "./carried.js";
import { button, changeDetector, el, fill, setOptions } from "./dom.js";
import { filterBox } from "./filter.js";
import { counted } from "./format.js";
import { showHelp } from "./keyboard.js";
import { exported, report } from "./report.js";
import { download } from "./saving.js";
import { isReport } from "./source.js";
import { switchTheme, theme } from "./theme.js";
import * as view from "./view.js";
import { setText } from "./widgets.js";

export function header() {
  const [name, state] = [el("span.root"), el("span.state")];
  // A report's list of runs cannot start a comparison.
  const comparison = report?.comparison ? [["Comparison", "diff"]] : [];
  const sweep = !isReport || report.sweep ? [["Sweep", "sweep"]] : [];
  const pages = [["Charts", ""], ["Scores", "scores"], ["Runs", "runs"], ...sweep, ...comparison].map(([label, page]) => [el("a", {}, label), page]);
  const filter = filterBox();
  const task = el("select", { "aria-label": "Task", disabled: isReport, onchange: () => filter.changeTask(task.value) });
  const exportLink = el("a.button", { download: "report.html", title: "Save this view as one file to send" }, "Export");
  exportLink.onclick = (event) => {
    event.preventDefault();
    download(exportUrl(), "the report");
  };
  const themeButton = button("", switchTheme);
  const hasChanged = changeDetector();
  fill(
    document.querySelector("header"),
    el("b.logo", {}, "rla"),
    name,
    el("nav.tabs", { "aria-label": "Pages" }, pages.map(([link]) => link)),
    task,
    filter.node,
    state,
    !isReport && exportLink,
    themeButton,
    button("?", showHelp, { "aria-label": "Keys and filters" }),
  );
  document.querySelector("header").after(filter.refusal);

  return (root) => {
    document.title = `${root.running && !isReport ? `(${root.running}) ` : ""}${root.name} · rla`;
    setText(name, root.name);
    name.title = root.path;
    for (const [link, page] of pages) {
      const runs = page === "diff" ? { run: exported.get("run"), other: exported.getAll("other") } : {};
      Object.assign(link, { href: view.pageLink(page, runs), ariaCurrent: view.get("page") === page ? "page" : null });
    }
    const tasks = root.tasks.map(([value, count]) => [value, `${value} (${count})`]);
    const chosen = view.get("task");
    const unknown = chosen && !tasks.some(([value]) => value === chosen) ? [[chosen, chosen]] : [];
    const isOnlyTask = tasks.length === 1 && !unknown.length;
    const all = isOnlyTask ? [] : [["", `All tasks (${root.count})`]];
    setOptions(task, [...all, ...tasks, ...unknown], isOnlyTask ? tasks[0][0] : chosen);
    filter.update();
    exportLink.href = exportUrl();
    setText(themeButton, theme() === "dark" ? "Light" : "Dark");
    if (hasChanged(root.running, root.problems)) fill(state, stateOf(root));
  };
}

function stateOf({ running, problems, problem_count: left }) {
  if (isReport) return el("span.muted", {}, `Report of ${report.written}`, left > 0 && `, ${counted(left, "unreadable run")} left out`);
  const reasons = left > 0 && el("ul.popover", {}, problems.map((problem) => el("li", {}, problem)));
  return [
    running > 0 && el("span.status", { "data-status": "running" }, `${running} running`),
    reasons && el("details", {}, el("summary", {}, `${counted(left, "run")} left out`), reasons),
  ];
}

/** With the theme spelt out, since the reader's system may prefer the other. */
function exportUrl() {
  const entries = new URLSearchParams(view.link({ theme: theme() }).slice(1));
  return `report.html?${new URLSearchParams([...entries, ...carriedEntries()])}`;
}
