// The filter's box. A filter enters the view only once it is known to work, so a slip costs nothing.

import { button, el, fill, setValue } from "./dom.js";
import { errorState, freshLink, showBanner } from "./notices.js";
import { ask, isReport } from "./source.js";
import * as view from "./view.js";
import { setText } from "./widgets.js";

// What belongs to one task's steps, values and runs.
const BOUND_TO_TASK = { xlim: null, ylim: null, at: null, normalize: null, only: null };

export function filterBox() {
  const input = el("input", {
    type: "search",
    id: "where",
    disabled: isReport,
    spellcheck: false,
    autocomplete: "off",
    "aria-label": "Filter",
    placeholder: isReport ? "" : "Filter, such as lr < 1e-3 and max(reward) > 100",
    onkeydown: (event) => event.key === "Enter" && submit(),
    oninput: () => (input.value ? mark() : submit()),
  });
  const hint = el("span.hint", { role: "status" });
  const refusal = el("div.notice.refusal");
  let refused = null;
  let latestCheck;

  const typed = () => input.value.trim();

  /** `{ error }` if the filter fails on this task. Null if the server is lost, or a later check has begun. */
  async function check(task, where) {
    const asked = (latestCheck = ask("matches", { task, where }).catch((lost) => showBanner(lost.message)));
    const answer = await asked;
    return asked === latestCheck ? answer : null;
  }

  async function submit() {
    const where = typed();
    latestCheck = null;
    const answer = where ? await check(view.get("task"), where) : {};
    if (!answer) return;
    if (answer.error) return refuse(where, answer.error);
    refused = null;
    if (where !== view.get("where")) select({ where });
    mark();
  }

  /** A filter that names what the task lacks stays in the box, and is tried again on the next task. */
  async function changeTask(task) {
    const where = refused ?? view.get("where");
    const answer = where ? await check(task, where) : {};
    if (!answer) return;
    const fallback = where === view.get("where") ? null : view.get("where");
    select({ task, where: answer.error ? fallback : where, ...BOUND_TO_TASK });
    if (!answer.error) return;
    input.value = where;
    refuse(where, answer.error);
  }

  function refuse(where, error) {
    refused = where;
    const inUse = view.get("where");
    const reset = freshLink("Reset the view");
    reset.onclick = discard;
    fill(
      refusal,
      errorState(error),
      el(
        "div.row",
        {},
        el("span", {}, "This filter is not applied. ", inUse ? ["The runs are still those of ", el("code", {}, inUse)] : "No filter is in use."),
        button("Discard it", discard),
        reset,
      ),
    );
    mark();
  }

  function discard() {
    input.value = view.get("where");
    mark();
  }

  function mark() {
    const isPending = typed() !== view.get("where").trim();
    if (!isPending || typed() !== refused) refused = null;
    // While it is being mended, the reason stays in sight.
    if (!isPending) fill(refusal);
    input.classList.toggle("pending", isPending);
    input.ariaInvalid = refused !== null;
    setText(hint, isPending ? `Not applied${refused === null ? ": press Enter" : ""}` : "");
  }

  function update() {
    setValue(input, view.get("where"));
    mark();
  }

  return { node: el("div.filter", {}, input, hint), refusal, update, changeTask };
}

/** A run's own page has nothing to filter, so the list of runs takes its place. */
function select(changes) {
  const leaving = view.get("run") ? { page: "runs", run: null, other: null, tab: null, file: null, rank: null } : {};
  view.set({ ...changes, ...leaving });
}
