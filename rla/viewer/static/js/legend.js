// The lines that all charts share. Each can be hidden, shown alone, or pointed at.

import { button, changeDetector, el, fill } from "./dom.js";
import { counted } from "./format.js";
import { isHiddenBy, switched } from "./hiding.js";
import { swatch } from "./palette.js";
import { theme } from "./theme.js";
import * as view from "./view.js";
import { runLink, setText } from "./widgets.js";

/** `hidden` gives the values of `hide`. */
export function legend(highlight, noun = "line", hidden = () => view.all("hide")) {
  const isHidden = (line) => isHiddenBy(hidden(), line);
  const [total, list] = [el("span.name"), el("ul")];
  const showAll = button("Show all", () => view.set({ hide: null }), { className: "quiet accent" });
  const hint = el("p.hint");
  const node = el("div.legend", {}, el("div.heading", {}, total, showAll), hint, list);
  const hasChanged = changeDetector();
  const counters = new Map();
  let lines = [];
  // By key, the runs behind the line in each chart and panel that is in sight.
  let inSight = new Map();

  function update(overview) {
    ({ lines } = overview);
    const { count, group_count: groups, without_numbers: empty } = overview;
    setText(total, `${counted(groups, noun)}, ${counted(count - empty, "run")}${empty ? `, and ${empty} without data` : ""}`);
    setText(hint, groups > lines.length ? `Only the newest ${lines.length} are drawn. Filter, or group by fewer names.` : "");
    showAll.hidden = !lines.some(isHidden);
    if (hasChanged(lines.map((line) => [line.key, line.label, line.index, line.run, line.size === 1, line.hidden_by]), theme(), location.hash)) {
      counters.clear();
      fill(list, lines.map(entry));
    }
    spellCounts();
  }

  /** `drawn` are the lines of the charts in sight, or null if there is no such chart. */
  function showCounts(drawn) {
    const byKey = Map.groupBy(drawn ?? [], (line) => line.key);
    const asked = drawn ? lines.filter((line) => !isHidden(line)) : [];
    inSight = new Map(asked.map(({ key }) => [key, (byKey.get(key) ?? []).map(({ runs }) => runs)]));
    spellCounts();
  }

  function spellCounts() {
    for (const line of lines) {
      const text = isHidden(line) ? "" : countText(inSight.get(line.key) ?? line.counts.filter(Boolean), line.size);
      setText(counters.get(line.key), text);
      counters.get(line.key).hidden = !text;
    }
  }

  function entry(line) {
    const switchLine = () => view.set({ hide: switched(view.all("hide"), line, lines) });
    const toggle = button([swatch(line.index), el("span.label", {}, line.label)], switchLine, {
      className: "line",
      title: line.label,
      ariaPressed: !isHidden(line),
      "data-focus": line.key,
    });
    const hideOthers = () => view.set({ hide: lines.filter(({ key }) => key !== line.key).map((other) => other.hide_entry) });
    const only = button("only", hideOthers, { className: "quiet only", "data-focus": `only ${line.key}` });
    counters.set(line.key, el("span.muted.count"));
    const pointing = { onpointerenter: () => highlight(isHidden(line) ? null : line), onpointerleave: () => highlight(null) };
    return el("li", pointing, toggle, only, counters.get(line.key), line.size === 1 && runLink(line.run, "open"));
  }

  return { node, update, showCounts };
}

/** As in a figure, n is the most runs behind any one point. A single run needs none. */
function countText(counts, size) {
  if (!counts.length) return "no data";
  const [least, most] = [Math.min(...counts), Math.max(...counts)];
  return size === 1 ? "" : `n=${least}${least < most ? `–${most}` : ""}`;
}
