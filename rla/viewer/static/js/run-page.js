// One run: its heading, and one tab at a time.

import { changeDetector, el, fill, setOptions } from "./dom.js";
import { rounded } from "./format.js";
import { errorState } from "./notices.js";
import { patch } from "./patch.js";
import { endingNotice, missingNotice } from "./run-notices.js";
import { ask, isReport } from "./source.js";
import { aboutTab } from "./tab-about.js";
import { chartsTab } from "./tab-charts.js";
import { logTab, outputTab } from "./tab-log.js";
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
  ["Output", outputTab],
  ["Log", logTab],
  ["System", systemTab],
  ["Timing", timingTab],
  ["Source", sourceTab],
]);
const BY_RANK = ["Output", "Log", "System", "Timing"];

export function runPage() {
  const run = view.get("run");
  const [titleRow, ending, tabRow] = [el("div.row"), el("div"), el("div.row")];
  const [body, trouble] = [el("div.tab"), el("div.notice")];
  const heading = el("div.run-heading", { hidden: true }, titleRow, ending, tabRow);
  const hasMoved = changeDetector();
  let tab, tabName;

  async function update(root, version) {
    const about = await ask("about", [["run", run]]);
    const name = [...TABS.keys()].find((label) => label.toLowerCase() === view.get("tab")) ?? "Overview";
    const hasRanks = about.ranks > 1 && BY_RANK.includes(name);
    const { error } = about;
    patch(titleRow, !error && title(about));
    patch(ending, !error && endingNotice(about, root));
    // Apart from the title, whose step would close an open list of ranks.
    if (hasMoved(error, hasRanks, location.hash)) fill(tabRow, !error && [tabLinks(name), hasRanks && rankChoice(about.ranks)]);
    heading.hidden = Boolean(error);
    if (tabName !== (tabName = `${name} ${view.get("rank")}`)) {
      tab?.close?.();
      tab = TABS.get(name)(run);
    }
    const answer = about.error || tab.question === "about" ? about : await ask(tab.question, [["run", run], ...view.pick("rank", "find", "x")]);
    if (answer.error) {
      // Or a video would play on, out of sight.
      fill(body);
      return patch(trouble, (error && (await missingNotice(root))) || errorState(answer.error));
    }
    patch(trouble);
    if (tab.node.parentNode !== body) fill(body, tab.node);
    await tab.show(answer, version);
  }

  // Logs, media and system metrics grow without a new row.
  return { node: el("div.page", {}, heading, trouble, body), update, isRestless: true, close: () => tab?.close?.() };
}

function title(about) {
  const step = about.step !== null && el("span.muted", {}, `step ${rounded(about.step)}`);
  const place = `${about.name ? ` ${about.task}` : ""} ${about.record_date}`;
  const name = el("h1", {}, about.name ?? about.task, el("span.muted", {}, place));
  return [name, statusBadge(about.status), step, el("span", {}, tagList([...about.distinctions, ...about.tags]))];
}

function rankChoice(count) {
  const choice = el("select", { "aria-label": "Rank", "data-focus": "rank", disabled: isReport, onchange: () => view.set({ rank: choice.value }) });
  setOptions(choice, Array.from({ length: count }, (_, rank) => [`${rank}`, `rank ${rank}`]), view.get("rank", "0"));
  return choice;
}

function tabLinks(current) {
  const link = (name) => {
    const href = view.link({ tab: name.toLowerCase() });
    return el("a", { href, "aria-current": name === current ? "page" : null, "data-focus": name }, name);
  };
  return el("nav.tabs", { "aria-label": "Parts of the run" }, [...TABS.keys()].map(link));
}
