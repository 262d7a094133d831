// What sets some runs apart.

import { overlay } from "./diff-chart.js";
import { curveDifferences, packageDifferences, parameterDifferences, resultDifferences, resumeChanges, runLabel, sourceDifferences } from "./diff-parts.js";
import { changeDetector, el } from "./dom.js";
import { errorState } from "./notices.js";
import { patch } from "./patch.js";
import { missingNotice } from "./run-notices.js";
import { serially } from "./serially.js";
import { ask } from "./source.js";
import { theme } from "./theme.js";
import * as view from "./view.js";
import { section } from "./widgets.js";

// With more, each run gets a row and not a column.
const MAX_RUNS_SIDE_BY_SIDE = 4;

export function diffPage() {
  const [above, curves, below] = [el("div", {}, el("p.muted", {}, "Comparing…")), el("div"), el("div")];
  const chart = overlay();
  const curvePanel = section("Curves", chart.node, curves);
  const hasChanged = changeDetector();
  let root, version, asked, diff, metrics;
  curvePanel.hidden = true;

  // The page does not wait for it: long curves take a while, and the reader may want to leave.
  const load = serially(async () => {
    const entries = view.pick("run", "other");
    const question = JSON.stringify([entries, version]);
    if (question !== asked || diff.error) {
      diff = await ask("diff", entries);
      metrics = diff.error ? [] : ((await ask("overview", [["run", diff.runs[0].id]])).metrics ?? []);
      asked = question;
    }
    curvePanel.hidden = Boolean(diff.error);
    if (diff.error) {
      hasChanged(null);
      patch(below);
      const back = el("a.button", { href: view.pageLink("runs") }, "See the list of runs");
      return patch(above, (await missingNotice(root)) ?? el("div.notice", {}, errorState(diff.error), back));
    }
    if (hasChanged(diff, metrics, location.hash, theme())) draw();
    const differing = diff.curves.map(({ metric }) => metric);
    await chart.show(diff.runs, [...new Set([...metrics.filter((name) => differing.includes(name)), ...differing, ...metrics])], version);
  });

  function draw() {
    const { runs } = diff;
    const isSideBySide = runs.length <= MAX_RUNS_SIDE_BY_SIDE;
    const label = (place) => runLabel(runs, place, chart.highlight);
    const layout = { isSideBySide, label, places: [...runs.keys()] };
    const isPair = runs.length === 2;
    patch(
      above,
      el(
        "div.row.title",
        {},
        el("h1", {}, `What differs between ${isPair ? "two" : runs.length} runs`),
        el("a.button", { href: view.chartsLink(runs) }, isPair ? "Chart both" : "Chart these"),
        isSideBySide && layout.places.map(label),
      ),
      section("Parameters", parameterDifferences(diff, layout)),
      diff.at_resumes.length > 0 && section("Changed at a resume", resumeChanges(diff)),
      section("Source", sourceDifferences(diff)),
    );
    patch(curves, curveDifferences(diff));
    patch(below, section("Results", resultDifferences(diff, layout, metrics)), section("Packages", packageDifferences(diff, layout)));
  }

  function update(...current) {
    [root, version] = current;
    load();
  }

  return { node: el("div.page.scroller.padded", {}, above, curvePanel, below), update, settled: load, close: chart.close };
}
