// The lines that all charts share. Each can be hidden, shown alone, or pointed at.

import { button, changeDetector, el, fill } from "./dom.js";
import { counted } from "./format.js";
import { swatch } from "./palette.js";
import { theme } from "./theme.js";
import * as view from "./view.js";
import { runLink } from "./widgets.js";

export function legend(highlight) {
  const node = el("div.legend");
  const hasChanged = changeDetector();

  function update({ lines, count, group_count: total }) {
    const hidden = view.all("hide");
    if (!hasChanged(lines, count, total, theme(), location.hash)) return;
    const showAll = button("Show all", () => view.set({ hide: null }), { className: "quiet accent" });
    fill(
      node,
      el("div.heading", {}, el("span.name", {}, `${counted(total, "line")}, ${counted(count, "run")}`), hidden.length > 0 && showAll),
      total > lines.length && el("p.hint", {}, `Only the newest ${lines.length} are drawn. Filter, or group by fewer names.`),
      el("ul", {}, lines.map((line, index) => entry({ ...line, index }, lines, hidden.includes(line.key)))),
    );
  }

  function entry(line, lines, isHidden) {
    const others = lines.map(({ key }) => key).filter((key) => key !== line.key);
    const toggle = button([swatch(line.index), el("span.label", {}, line.label)], () => view.toggle("hide", line.key), {
      className: "line",
      title: line.label,
      ariaPressed: !isHidden,
      "data-focus": line.key,
    });
    const only = button("only", () => view.set({ hide: others }), { className: "quiet only", "data-focus": `only ${line.key}` });
    const runs = line.runs === 1 ? runLink(line.run, "open") : el("span.muted", {}, `n=${line.runs}`);
    return el("li", { onpointerenter: () => highlight(isHidden ? null : line), onpointerleave: () => highlight(null) }, toggle, only, runs);
  }

  return { node, update };
}
