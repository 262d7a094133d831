// The charts of many metrics. Only those in sight are asked for, one at a time and from the top.

import { carry } from "./carried.js";
import { ChartCard } from "./chart-card.js";
import { button, changeDetector, el, fill, setValue } from "./dom.js";
import { counted } from "./format.js";
import { emptyState } from "./notices.js";
import { serially } from "./serially.js";
import * as view from "./view.js";
import { setText } from "./widgets.js";

const PAGE_SIZE = 48;

export class ChartGrid {
  #cards = new Map();
  #inSight = new Set();
  #limit;
  #hasNewEnd = changeDetector();

  /** `onDrawn` gets the lines of the charts in sight, or null if none is. */
  constructor(selection, onDrawn = () => {}) {
    Object.assign(this, { selection, onDrawn });
    this.search = el("input", { type: "search", id: "search", placeholder: "Search metrics", "aria-label": "Search metrics" });
    this.search.oninput = () => view.set({ search: this.search.value }, { replace: true });
    this.caption = el("span.muted");
    this.grid = el("div.grid");
    this.below = el("div.below");
    this.node = el("div.charts", {}, el("div.bar", {}, this.search, this.caption), this.grid, this.below);
    this.#limit = Number(carry("charts", this.node, () => [this.#limit])[0] ?? PAGE_SIZE);
    this.load = serially(() => this.#loadInSight());
    this.watcher = new IntersectionObserver((entries) => this.#seen(entries), { scrollMargin: "150px" });
  }

  /** Resolves when the charts in sight are drawn. */
  show(overview, version, caption = "") {
    Object.assign(this, { overview, version });
    const matching = matchingMetrics(overview.metrics);
    setValue(this.search, view.get("search"));
    const total = overview.metric_count ?? overview.metrics.length;
    const share = matching.length < total ? `${matching.length} of ` : "";
    setText(this.caption, [share + counted(total, "metric"), caption].filter(Boolean).join(" · "));
    this.#arrange(matching.slice(0, this.#limit));
    if (this.#hasNewEnd(matching.length, this.#limit, !overview.metrics.length, caption)) fill(this.below, this.#end(matching, caption));
    return this.load();
  }

  highlight(line) {
    for (const card of this.#cards.values()) card.highlight(line);
  }

  close() {
    this.#arrange([]);
  }

  #end(matching, caption) {
    const more = () => ((this.#limit += PAGE_SIZE), this.show(this.overview, this.version, caption));
    if (matching.length > this.#limit) return button(`Show more (${matching.length - this.#limit} left)`, more, { "data-focus": "more" });
    if (matching.length) return null;
    if (this.overview.metric_count > this.overview.metrics.length) return emptyState("No metric in this report has such a name", "It holds only those that were searched for.");
    if (this.overview.metrics.length) return emptyState("No metric has such a name", "Search for a shorter part of it.");
    return emptyState("No numbers yet", 'Charts appear once a run logs some, as in run.log({"reward": 1.0}).');
  }

  #arrange(metrics) {
    for (const [metric, card] of this.#cards) {
      if (metrics.includes(metric)) continue;
      this.#cards.delete(metric);
      this.#inSight.delete(card.node);
      this.watcher.unobserve(card.node);
      card.close();
      card.node.remove();
    }
    metrics.forEach((metric, place) => {
      if (!this.#cards.has(metric)) this.#cards.set(metric, new ChartCard(metric, this.selection));
      const card = this.#cards.get(metric);
      if (this.grid.children[place] !== card.node) this.grid.insertBefore(card.node, this.grid.children[place]);
      this.watcher.observe(card.node);
      card.dress(this.overview);
    });
  }

  #seen(entries) {
    for (const { target, isIntersecting } of entries) this.#inSight[isIntersecting ? "add" : "delete"](target);
    this.load();
  }

  async #loadInSight() {
    for (const node of [...this.grid.children]) {
      if (this.#inSight.has(node)) await this.#cards.get(node.dataset.metric)?.update(this.version);
    }
    const drawn = [...this.#cards.values()].filter((card) => this.#inSight.has(card.node) && card.answer?.lines);
    this.onDrawn(drawn.length ? drawn.flatMap((card) => card.lines) : null);
  }
}

function matchingMetrics(metrics) {
  const words = view.get("search").toLowerCase().split(/\s+/);
  const found = metrics.filter((name) => words.every((word) => name.toLowerCase().includes(word)));
  return [...new Set([...view.all("pin").filter((name) => found.includes(name)), ...found])];
}
