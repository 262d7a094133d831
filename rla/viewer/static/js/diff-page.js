// What sets some runs apart.

import { overlay } from "./diff-chart.js";
import * as parts from "./diff-parts.js";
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
  const chart = overlay(() => load());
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
    const offered = new Set([...metrics.filter((name) => differing.includes(name)), ...differing, ...metrics]);
    const labels = diff.runs.map((run, place) => `${place + 1}: ${parts.nickname(diff, place)}`);
    await chart.show(diff.runs, labels, [...offered], version);
  });

  function draw() {
    const { runs } = diff;
    const isSideBySide = runs.length <= MAX_RUNS_SIDE_BY_SIDE;
    const label = (place, text) => parts.runLabel(runs, place, chart.highlight, text);
    const layout = { isSideBySide, label, places: [...runs.keys()] };
    const isPair = runs.length === 2;
    patch(
      above,
      el(
        "div.row.title",
        {},
        el("h1", {}, `What differs between ${isPair ? "two" : runs.length} runs`),
        el("a.button", { href: view.chartsLink(runs) }, isPair ? "Chart both" : "Chart these"),
        isSideBySide && layout.places.map((place) => label(place)),
      ),
      section("Parameters", parts.parameterDifferences(diff, layout)),
      diff.at_resumes.length > 0 && section("Changed at a resume", parts.resumeChanges(diff)),
      section("Source", parts.sourceDifferences(diff)),
    );
    patch(curves, parts.curveDifferences(diff));
    patch(below, section("Results", parts.resultDifferences(diff, layout, metrics)), section("Packages", parts.packageDifferences(diff, layout)));
  }

  function update(...current) {
    [root, version] = current;
    load();
  }

  return { node: el("div.page.scroller.padded", {}, above, curvePanel, below), update, settled: load, close: chart.close };
}
