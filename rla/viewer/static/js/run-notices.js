// What happened to a run that stopped early or is gone, and what to do about it.

import { el } from "./dom.js";
import { rounded } from "./format.js";
import { emptyState } from "./notices.js";
import { ask, isReport } from "./source.js";
import { localTime } from "./spelling.js";
import * as view from "./view.js";

export const STATUS_MEANINGS = new Map([
  ["crashed", "Its process is gone and recorded no end: it was killed, as for lack of memory or at a time limit, or its machine stopped answering."],
  ["interrupted", "It was stopped before its end, as by Ctrl-C or a scheduler's signal."],
  ["unknown", "RLAssistant stored it, and recorded no status."],
]);

/** Nothing for a run that needs no word, or whose traceback says it. */
export function endingNotice(about, root) {
  const hasCrashed = about.status === "crashed";
  if (!hasCrashed && about.status !== "interrupted") return null;
  const tab = (name, label) => el("a", { href: view.link({ tab: name }) }, label);
  const lastSeen = about.last_heartbeat && ` It was last seen alive on ${localTime(about.last_heartbeat)}.`;
  const clues = hasCrashed && [" For the cause, see the end of ", tab("output", "its output"), ", ", tab("system", "its system metrics"), ", and the scheduler's log."];
  return el("div.ending", {}, el("p", {}, STATUS_MEANINGS.get(about.status), lastSeen, clues), el("p", {}, remedy(about, root)));
}

function remedy({ record_date: date, checkpoints, checkpoint_problem: problem }, root) {
  if (problem) return problem;
  const steps = checkpoints.filter(([, , , , damage]) => !damage).map(([, step]) => step);
  const resume = command(`resume ${date}`, root);
  if (!steps.length) return ["It has no checkpoint, so ", resume, " starts it from the beginning."];
  return [`Its newest checkpoint is at step ${rounded(Math.max(...steps))}. To go on, run `, resume];
}

/** For the view's runs that are not in the root. Null if all are. */
export async function missingNotice(root) {
  if (isReport) return null;
  const { missing } = await ask("whereabouts", view.pick("run", "other"));
  if (!missing?.length) return null;
  const named = [...view.all("run"), ...view.all("other")];
  const [run, ...other] = named.filter((id) => !missing.some((gone) => gone.id === id));
  const title = missing.length > 1 ? `${missing.length} of these runs are not here` : `${run ? "One of these runs" : "This run"} is not here`;
  const rest = other.length > 0 && el("a.button", { href: view.link({ run, other }) }, "Compare the others");
  const ways = el("div.row", {}, rest, el("a.button", { href: view.pageLink("runs") }, "See the list of runs"));
  const unexplained = missing.some(({ problem, elsewhere }) => !problem && !elsewhere.length);
  return emptyState(title, ...missing.map(whereabouts), unexplained && restoring(root), ways);
}

function whereabouts({ id, problem, elsewhere: [moved] }) {
  if (problem) return el("p", {}, `${id} cannot be read. ${problem}`);
  if (!moved) return el("p", {}, `${id} was removed or moved, or the address is mistyped.`);
  const swapped = (name) => view.all(name).map((each) => (each === id ? moved.id : each));
  const href = view.link({ run: swapped("run"), other: swapped("other"), pick: swapped("pick") });
  return el("p", {}, `${id} is now in the task ${moved.task}. `, el("a", { href }, "Open it there"));
}

function restoring(root) {
  const narrowed = root.date && ` This viewer also shows only runs of the date ${root.date}.`;
  const undo = ["If rla rm or rla archive took it, ", command("trash", root), " lists the entry, and ", command("restore ENTRY", root), " brings it back."];
  return el("p", {}, undo, narrowed);
}

/** A report does not know where its runs are. */
function command(words, { path }) {
  const quoted = /^[\w@%+=:,./-]+$/.test(path) ? path : `'${path.replaceAll("'", `'"'"'`)}'`;
  return el("code", {}, isReport ? `rla ${words}` : `rla ${words} --root ${quoted}`);
}
