// The lines that all charts share. Each can be hidden, shown alone, or pointed at.

import { button, changeDetector, el, fill } from "./dom.js";
import { counted } from "./format.js";
import { swatch } from "./palette.js";
import { theme } from "./theme.js";
import * as view from "./view.js";
import { runLink, setText } from "./widgets.js";

/** The key changes when a new run adds a name to the default grouping. The anchor does not. */
const namesOf = (line) => [line.key, line.anchor];

const isAmong = (names, line) => names.some((name) => namesOf(line).includes(name));

/** `hidden` gives the names of the lines that are hidden. */
export function legend(highlight, noun = "line", hidden = () => view.all("hide")) {
  const isHidden = (line) => isAmong(hidden(), line);
  const [total, list] = [el("span.name"), el("ul")];
  const showAll = button("Show all", () => view.set({ hide: null }), { className: "quiet accent" });
  const hint = el("p.hint");
  const node = el("div.legend", {}, el("div.heading", {}, total, showAll), hint, list);
  const hasChanged = changeDetector();
  const counters = new Map();
  let lines = [];
  let drawn = [];

  function update(overview) {
    ({ lines } = overview);
    const { count, group_count: groups, without_numbers: empty } = overview;
    setText(total, `${counted(groups, noun)}, ${counted(count - empty, "run")}${empty ? `, and ${empty} without data` : ""}`);
    setText(hint, groups > lines.length ? `Only the newest ${lines.length} are drawn. Filter, or group by fewer names.` : "");
    showAll.hidden = !lines.some(isHidden);
    if (hasChanged(lines.map(({ key, label, index, run, size }) => [key, label, index, run, size === 1]), theme(), location.hash)) {
      counters.clear();
      fill(list, lines.map(entry));
    }
    showCounts(drawn);
  }

  /** As in a figure, n is the most runs behind any one point. `inSight` are the lines of the charts on screen. */
  function showCounts(inSight) {
    drawn = inSight;
    const byKey = Map.groupBy(drawn, (line) => line.key);
    for (const line of lines.filter(({ key }) => counters.has(key))) {
      const counts = byKey.get(line.key)?.map(({ runs }) => runs) ?? line.counts.filter(Boolean);
      const [least, most] = [Math.min(...counts), Math.max(...counts)];
      setText(counters.get(line.key), counts.length ? `n=${least}${least < most ? `–${most}` : ""}` : "no data");
    }
  }

  function entry(line) {
    const toggle = button([swatch(line.index), el("span.label", {}, line.label)], () => switchLine(line), {
      className: "line",
      title: line.label,
      ariaPressed: !isHidden(line),
      "data-focus": line.key,
    });
    const hideOthers = () => view.set({ hide: lines.filter(({ key }) => key !== line.key).flatMap(namesOf) });
    const only = button("only", hideOthers, { className: "quiet only", "data-focus": `only ${line.key}` });
    if (line.size > 1) counters.set(line.key, el("span.muted.count"));
    const pointing = { onpointerenter: () => highlight(isHidden(line) ? null : line), onpointerleave: () => highlight(null) };
    return el("li", pointing, toggle, only, counters.get(line.key) ?? runLink(line.run, "open"));
  }

  return { node, update, showCounts };
}

function switchLine(line) {
  const others = view.all("hide").filter((name) => !namesOf(line).includes(name));
  view.set({ hide: isAmong(view.all("hide"), line) ? others : [...others, ...namesOf(line)] });
}
