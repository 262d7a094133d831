// The bar at the top: pages, the task, the filter and the state of the root.

import { button, changeDetector, el, fill, setOptions, setValue } from "./dom.js";
import { counted } from "./format.js";
import { showHelp } from "./keyboard.js";
import { report } from "./report.js";
import { isReport } from "./source.js";
import { switchTheme, theme } from "./theme.js";
import * as view from "./view.js";

export function header() {
  const [name, state] = [el("span.root"), el("span.state")];
  const pages = [["Charts", ""], ["Runs", "runs"]].map(([label, page]) => [el("a", {}, label), page]);
  const task = el("select", { "aria-label": "Task", disabled: isReport, onchange: () => select({ task: task.value, by: null }) });
  const where = el("input", {
    type: "search",
    id: "where",
    disabled: isReport,
    spellcheck: false,
    autocomplete: "off",
    "aria-label": "Filter",
    placeholder: isReport ? "" : "Filter, such as lr < 1e-3 and max(reward) > 100",
    onkeydown: (event) => event.key === "Enter" && select({ where: where.value.trim() }),
    oninput: () => !where.value && view.get("where") && select({ where: null }),
  });
  const download = el("a.button", { download: "report.html", title: "Save this view as one file to send" }, "Export");
  const themeButton = button("", switchTheme);
  const hasChanged = changeDetector();
  fill(
    document.querySelector("header"),
    el("b.logo", {}, "rla"),
    name,
    el("nav.tabs", { "aria-label": "Pages" }, pages.map(([link]) => link)),
    task,
    where,
    state,
    !isReport && download,
    themeButton,
    button("?", showHelp, { "aria-label": "Keys and filters" }),
  );

  return (root) => {
    document.title = `${root.running && !isReport ? `(${root.running}) ` : ""}${root.name} · rla`;
    Object.assign(name, { textContent: root.name, title: root.path });
    for (const [link, page] of pages) {
      Object.assign(link, { href: view.pageLink(page), ariaCurrent: view.get("page") === page ? "page" : null });
    }
    const tasks = root.tasks.map(([value, count]) => [value, `${value} (${count})`]);
    const chosen = view.get("task");
    const unknown = chosen && !tasks.some(([value]) => value === chosen) ? [[chosen, chosen]] : [];
    const isOnlyTask = tasks.length === 1 && !unknown.length;
    const all = isOnlyTask ? [] : [["", `All tasks (${root.count})`]];
    setOptions(task, [...all, ...tasks, ...unknown], isOnlyTask ? tasks[0][0] : chosen);
    setValue(where, view.get("where"));
    // A report holds logs and commands, so from a run's page it must not take the other runs along.
    const opened = [view.get("run"), view.get("other")].filter(Boolean).map((id) => ({ record_date: id.split("/").slice(-4).join("/") }));
    download.href = `report.html?${(opened.length ? view.chartsLink(opened) : view.link({})).slice(1)}`;
    themeButton.textContent = theme() === "dark" ? "Light" : "Dark";
    if (hasChanged(root.running, root.problems)) fill(state, stateOf(root));
  };
}

function stateOf({ running, problems, problem_count: left }) {
  if (isReport) return el("span.muted", {}, `Report of ${report.written}`);
  const reasons = left > 0 && el("ul.popover", {}, problems.map((problem) => el("li", {}, problem)));
  return [
    running > 0 && el("span.status", { "data-status": "running" }, `${running} running`),
    reasons && el("details", {}, el("summary", {}, `${counted(left, "run")} left out`), reasons),
  ];
}

/** A run's own page has nothing to filter, so the list of runs takes its place. */
function select(changes) {
  const leaving = view.get("run") ? { page: "runs", run: null, other: null, tab: null, file: null, rank: null } : {};
  view.set({ ...changes, ...leaving, hide: null });
}
