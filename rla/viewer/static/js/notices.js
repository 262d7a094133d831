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
    return emptyState("No run matches", "Loosen the filter, or choose another task.", resetLink("Show all runs"));
  }
  return emptyState(
    "No runs yet",
    `They appear here as soon as one starts under ${root.path}${root.date ? ` with the date ${root.date}` : ""}.`,
    el("pre", {}, 'with rla.start("task", {"lr": 1e-3}, root=...) as run:\n    run.log({"reward": 1.0})'),
    "If your runs are elsewhere, start rla view with --root and the folder that holds log/.",
  );
}

export const resetLink = (label) => el("a.button", { href: `#${new URLSearchParams(view.pick("theme"))}` }, label);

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
