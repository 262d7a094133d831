// Where a run's time went: a flame chart and a table for each timing API.

import { carry } from "./carried.js";
import { button, changeDetector, el } from "./dom.js";
import { duration, rounded } from "./format.js";
import { emptyState } from "./notices.js";
import { patch } from "./patch.js";
import { plainTable, section } from "./widgets.js";

const LEAST_SHARE = 0.002;
const MAX_TABLE_ROWS = 200;

export function timingTab() {
  const node = el("div.scroller.padded");
  const hasChanged = changeDetector();
  // By API, the path of the block that fills the width.
  const exported = carry("timing", node, () => [...opened].map((entry) => JSON.stringify(entry)));
  const opened = new Map(exported.map((text) => JSON.parse(text)));
  let profile;

  function draw() {
    const apis = [...new Set(profile.blocks.map((block) => block.api))];
    const advice = "Wrap parts of the loop in rla.profiler.region, or use rla.gtimer. The totals are saved every 10 seconds.";
    patch(node, apis.length ? apis.map(apiSection) : emptyState("Nothing was timed", advice));
  }

  function apiSection(api) {
    const blocks = profile.blocks.filter((block) => block.api === api);
    const open = (place) => (opened.set(api, place), draw());
    return section(api, el("div.flame", {}, flame(tree(blocks, profile.seconds), opened.get(api) ?? [], open)), blockTable(blocks));
  }

  return { node, question: "timing", show: (answer) => hasChanged((profile = answer)) && draw() };
}

/** `blocks` has parents before their children. A block is as wide as its time, or as its children's if that is more. */
function tree(blocks, seconds) {
  const path = [{ place: [], total: seconds, share: 1, children: [] }];
  for (const block of blocks) {
    path.length = block.place.length;
    path.push({ ...block, children: [] });
    path.at(-2).children.push(path.at(-1));
  }
  const measure = (block) => (block.width = Math.max(block.total, block.children.reduce((sum, child) => sum + measure(child), 0)));
  measure(path[0]);
  return path[0];
}

function flame(block, openedPlace, open, least = 0) {
  const name = block.place.at(-1) ?? "whole run";
  const label = `${name} ${duration(block.total)}`;
  const bar = button(label, () => open(block.place), {
    title: `${label}, ${percent(block.share)} of the run. Click to enlarge.`,
    "data-focus": JSON.stringify([block.api, block.place]),
    className: block.place.length ? "" : "whole",
  });
  bar.style.setProperty("--hue", [...name].reduce((hash, char) => (hash * 31 + char.codePointAt(0)) % 50, 0));
  const onPath = block.children.find((child) => child.place.at(-1) === openedPlace[block.place.length]);
  if (onPath) return [bar, el("div", {}, flame(onPath, openedPlace, open))];
  const smallest = least || block.width * LEAST_SHARE;
  const column = (child) => el("div", { "data-key": child.place.at(-1), style: { width: percent(child.width / block.width) } }, flame(child, [], open, smallest));
  return [bar, el("div.children", {}, block.children.filter((child) => child.width > smallest).map(column))];
}

function blockTable(blocks) {
  const longest = new Set(blocks.toSorted((one, other) => other.total - one.total).slice(0, MAX_TABLE_ROWS));
  const row = ({ place, total, own, calls, share }) => {
    const name = el("span", { style: { paddingLeft: `${(place.length - 1) * 16}px` } }, place.at(-1));
    return [name, duration(total), duration(own), rounded(calls), calls ? duration(total / calls) : "–", percent(share)];
  };
  return plainTable(["", "total", "self", "count", "each", "share"], blocks.filter((block) => longest.has(block)).map(row), "numbers");
}

function percent(share) {
  return `${(share * 100).toFixed(1)}%`;
}
