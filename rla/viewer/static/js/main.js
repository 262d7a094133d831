// Shows the page that the URL names, and keeps it current.

import { chartsPage } from "./charts-page.js";
import { diffPage } from "./diff-page.js";
import { fill } from "./dom.js";
import { header } from "./header.js";
import { listenForKeys } from "./keyboard.js";
import { errorState, showBanner } from "./notices.js";
import { exported, report } from "./report.js";
import { runPage } from "./run-page.js";
import { runsPage } from "./runs-page.js";
import { scoresPage } from "./scores-page.js";
import { serially } from "./serially.js";
import { ask, isReport } from "./source.js";
import { sweepPage } from "./sweep-page.js";
import { applyTheme, onSystemThemeChange } from "./theme.js";
import * as view from "./view.js";

const POLL_MILLISECONDS = 1500;
// A page has a `node` and `update(root, version)`, and may have `settled()`, `close()` and `isRestless`.
const PAGES = new Map([["scores", scoresPage], ["runs", runsPage], ["run", runPage], ["diff", diffPage], ["sweep", sweepPage]]);
// What an exported file has worked out already.
const FIXED_IN_REPORT = [
  ...["task", "where", "only", "pick", "latest", "by", "panel", "x", "stat", "band", "smooth", "bins", "common_range"],
  ...["metric", "env", "reduce", "last", "at", "normalize", "target", "rank", "sweep"],
];

const main = document.querySelector("main");
const showHeader = header();
let page, pageName, root, version;

const render = serially(async () => {
  if (isReport) keepReportView();
  applyTheme();
  root = await ask("root");
  if (root.error) return fill(main, errorState(root.error));
  showHeader(root);
  const name = `${view.get("page")} ${view.get("run")}`;
  if (name !== pageName || !page.node.isConnected) {
    page?.close?.();
    [page, pageName] = [(PAGES.get(view.get("page")) ?? chartsPage)(), name];
    fill(main, page.node);
  }
  await page.update(root, version);
});

const poll = serially(async () => {
  const latest = (await ask("pulse")).version;
  const wasLost = document.getElementById("banner").textContent;
  showBanner("");
  if (latest === version && !wasLost && !page?.isRestless) return;
  version = latest;
  await render();
  await page?.settled?.();
});

/** Rests at least as long as it worked, so that watching many runs never takes a whole core from them. */
async function follow() {
  const began = performance.now();
  try {
    if (!document.hidden || !page) await poll();
  } finally {
    setTimeout(follow, Math.max(POLL_MILLISECONDS, performance.now() - began));
  }
}

function keepReportView() {
  history.replaceState(null, "", view.link(Object.fromEntries(FIXED_IN_REPORT.map((name) => [name, exported.getAll(name)]))));
}

if (isReport && !location.hash) history.replaceState(null, "", `#${report.view}`);
applyTheme();
// At once, or a quick click on one of its links would undo the change.
view.onChange(() => root?.tasks && showHeader(root));
view.onChange(render);
onSystemThemeChange(render);
listenForKeys();
if (isReport) render();
else follow();
