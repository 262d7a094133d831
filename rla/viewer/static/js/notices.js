// Empty states, errors and passing messages.

import { button, el, fill } from "./dom.js";
import * as view from "./view.js";

const TOAST_MILLISECONDS = 8000;
let toastTimer;

export function emptyState(title, ...advice) {
  return el("div.empty", {}, el("h2", {}, title), advice.map((part) => (part?.nodeType ? part : part && el("p", {}, part))));
}

export const errorState = (message) => el("div.error", { role: "alert" }, message);

export function noRuns(root, isFiltered) {
  if (root.count && isFiltered) {
    return emptyState("No run matches", "Loosen the filter, or choose another task.", linkTo("Show all runs", { task: null, where: null, only: null }));
  }
  return emptyState(
    "No runs yet",
    `They appear here as soon as one starts under ${root.path}${root.date ? ` with the date ${root.date}` : ""}.`,
    el("pre", {}, 'with rla.start("task", {"lr": 1e-3}, root=...) as run:\n    run.log({"reward": 1.0})'),
    "If your runs are elsewhere, start rla view with --root and the folder that holds log/.",
  );
}

export const linkTo = (label, changes) => el("a.button", { href: view.link(changes) }, label);
export const freshLink = (label) => el("a.button", { href: `#${new URLSearchParams(view.pick("theme"))}` }, label);

/** The ways out of a view that cannot be shown. Those that keep the rest of it come first. */
export function resetLink(label) {
  const isGrouped = view.pick("by", "panel", "env").length > 0;
  return el(
    "div.row",
    {},
    view.get("where") && linkTo("Remove the filter", { where: null }),
    isGrouped && linkTo("Use the default grouping", { by: null, panel: null, env: null }),
    freshLink(label),
  );
}

export function showBanner(message) {
  const banner = document.getElementById("banner");
  if (banner.textContent !== message) banner.textContent = message;
}

export function toast(...content) {
  const node = document.getElementById("toast");
  const close = () => fill(node);
  fill(node, el("div", {}, content), button("×", close, { "aria-label": "Close", className: "quiet" }));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => node.matches(":hover") || close(), TOAST_MILLISECONDS);
}
