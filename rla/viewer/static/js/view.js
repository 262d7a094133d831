// What is on screen. It lives in the URL's fragment, so that it can be bookmarked, shared and gone back to.

const listeners = [];

const current = () => new URLSearchParams(location.hash.slice(1));

export const get = (name, fallback = "") => current().get(name) || fallback;
export const all = (name) => current().getAll(name).filter(Boolean);

/** The named entries, for a question to the server. */
export function pick(...names) {
  return [...current()].filter(([name]) => names.includes(name));
}

/** The fragment after these changes. `null` or "" removes an entry; an array gives it once per item. */
export function link(changes) {
  const next = current();
  for (const [name, value] of Object.entries(changes)) {
    next.delete(name);
    for (const item of Array.isArray(value) ? value : value ? [value] : []) next.append(name, item);
  }
  return `#${next}`;
}

export function pageLink(page, changes = {}) {
  const isWithinRun = page === "run" || get("page") === "run";
  const zoom = isWithinRun ? { xlim: null, ylim: null } : {};
  return link({ page, run: null, other: null, tab: null, file: null, rank: null, find: null, wide: null, ...zoom, ...changes });
}

/** The charts of just these runs, a line for each. They become the ticked ones, and the filter stays. */
export function chartsLink(runs) {
  return pageLink(null, { pick: runs.map((run) => run.id), only: "1", each: "1", hide: null });
}

export const isOnlyTicked = () => Boolean(get("only")) && all("pick").length > 0;

/** The entries that choose the runs of the charts and the scores, and their groups. */
export function selection() {
  return pick("task", "where", "latest", "by", ...(isOnlyTicked() ? ["only", "pick"] : []));
}

/** With `replace`, for typing and dragging, the change gets no entry in the history. */
export function set(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", link(changes));
  notify();
}

export function toggle(name, item) {
  const items = all(name);
  set({ [name]: items.includes(item) ? items.filter((other) => other !== item) : [...items, item] });
}

export function onChange(listener) {
  listeners.push(listener);
}

function notify() {
  for (const listener of listeners) listener();
}

addEventListener("hashchange", notify);
