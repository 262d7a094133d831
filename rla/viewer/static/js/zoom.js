// Zoom as the URL holds it: `xlim=low,high` for all charts, and `ylim=low,high,name` for one panel or all of a metric's.

import * as view from "./view.js";

const limitsIn = (text) => (text ? text.split(",", 2).map(Number) : null);
const nameIn = (text) => text.split(",").slice(2).join(",");

export const xLimits = () => limitsIn(view.get("xlim"));
/** `names` are a panel's and then its metric's. The first that has a zoom counts. */
export const yLimits = (names) => limitsIn(names.map((name) => view.all("ylim").find((text) => nameIn(text) === name)).find(Boolean));

export function resetZoom(names) {
  view.set({ xlim: null, ylim: view.all("ylim").filter((text) => !names.includes(nameIn(text))) });
}

/** An axis that is left out stays as it is, and one that is null shows everything. */
export function setZoom(names, { xlim, ylim }) {
  const changes = {};
  if (xlim !== undefined) changes.xlim = xlim && spelt(xlim);
  if (ylim !== undefined) {
    const without = (dropped) => view.all("ylim").filter((text) => !dropped.includes(nameIn(text)));
    changes.ylim = ylim ? [...without([names[0]]), `${spelt(ylim)},${names[0]}`] : without(names);
  }
  view.set(changes);
}

/** With as many digits as tell apart a thousandth of the range. */
function spelt([low, high]) {
  const digits = 4 + Math.ceil(Math.log10(Math.max(Math.abs(low), Math.abs(high)) / (high - low)));
  return [low, high].map((value) => Number(value.toPrecision(Math.min(digits, 17) || 17))).join();
}
