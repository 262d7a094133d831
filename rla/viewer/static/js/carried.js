// What is on screen but not in the address, such as a slider's place. An export carries it into the report.

import { report } from "./report.js";

const PREFIX = "screen.";

const stored = new URLSearchParams(report?.carried);
const sources = new Map();

/**
 * While `node` is on screen, an export takes along the texts that `current` gives.
 * Returns those that this report was exported with, to the first who asks.
 */
export function carry(name, node, current) {
  sources.set(PREFIX + name, { node, current });
  const texts = stored.getAll(PREFIX + name);
  stored.delete(PREFIX + name);
  return texts;
}

/** As `carry`, for the ends of an axis, or null. */
export function carryLimits(name, node, current) {
  const [text] = carry(name, node, () => (current() ? [current().join()] : []));
  return text ? text.split(",").map(Number) : null;
}

/** As `carryLimits`, for a plot's `xlim` and `ylim`. */
export function carryZoom(name, node, current) {
  return Object.fromEntries(["xlim", "ylim"].map((axis) => [axis, carryLimits(`${name}_${axis}`, node, () => current()[axis])]));
}

export function carriedEntries() {
  const onScreen = [...sources].filter(([, { node }]) => node.isConnected);
  return onScreen.flatMap(([name, { current }]) => current().map((text) => [name, text]));
}
