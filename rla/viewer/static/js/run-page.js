// One run: its heading, and one tab at a time.

import { changeDetector, el, fill } from "./dom.js";
import { rounded } from "./format.js";
import { errorState } from "./notices.js";
import { ask, isReport } from "./source.js";
import { aboutTab } from "./tab-about.js";
import { chartsTab } from "./tab-charts.js";
import { logTab } from "./tab-log.js";
import { mediaTab } from "./tab-media.js";
import { sourceTab } from "./tab-source.js";
import { systemTab } from "./tab-system.js";
import { timingTab } from "./tab-timing.js";
import * as view from "./view.js";
import { statusBadge, tagList } from "./widgets.js";

// A tab is made for a run's id. It has a `node`, the `question` that it needs, and `show(answer, version)`.
const TABS = new Map([
  ["Overview", aboutTab],
  ["Charts", chartsTab],
  ["Media", mediaTab],
  ["Log", logTab],
  ["System", systemTab],
  ["Timing", timingTab],
  ...(isReport ? [] : [["Source", sourceTab]]),
]);

export function runPage() {
  const run = view.get("run");
  const [heading, body] = [el("div.run-heading"), el("div.tab")];
  const hasChanged = changeDetector();
  let tab, tabName;

  async function update(root, version) {
    const about = await ask("about", [["run", run]]);
    const name = [...TABS.keys()].find((label) => label.toLowerCase() === view.get("tab")) ?? "Overview";
    if (hasChanged(about, location.hash)) fill(heading, !about.error && [title(about), tabLinks(name)]);
    if (name !== tabName) {
      tab?.close?.();
      [tab, tabName] = [TABS.get(name)(run), name];
    }
    const answer = about.error || tab.question === "about" ? about : await ask(tab.question, [["run", run]]);
    if (answer.error) return fill(body, el("div.notice", {}, errorState(answer.error)));
    if (tab.node.parentNode !== body) fill(body, tab.node);
    await tab.show(answer, version);
  }

  // Logs, media and system metrics grow without a new row.
  return { node: el("div.page", {}, heading, body), update, isRestless: true, close: () => tab?.close?.() };
}

function title(about) {
  const step = about.step !== null && el("span.muted", {}, `step ${rounded(about.step)}`);
  const name = el("h1", {}, about.task, el("span.muted", {}, ` ${about.record_date}`));
  return el("div.row", {}, name, statusBadge(about.status), step, tagList(about.tags));
}

function tabLinks(current) {
  const link = (name) => {
    const href = view.link({ tab: name.toLowerCase() });
    return el("a", { href, "aria-current": name === current ? "page" : null, "data-focus": name }, name);
  };
  return el("nav.tabs", { "aria-label": "Parts of the run" }, [...TABS.keys()].map(link));
}
