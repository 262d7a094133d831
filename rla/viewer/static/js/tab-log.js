// The end of a run's output or log, or its lines that hold a text. It follows new lines unless the reader has scrolled
// up or selected some.

import { button, changeDetector, el, fill, setValue } from "./dom.js";
import { emptyState } from "./notices.js";
import { isSelected, patch } from "./patch.js";
import { isReport } from "./source.js";
import * as view from "./view.js";

// While somebody reads, old lines stay and new ones are added, up to this many in all.
const MAX_KEPT_LINES = 5000;

export const outputTab = () => textTab("output", "It holds all that the process printed, unless CAPTURE_OUTPUT is false.");
export const logTab = () => textTab("log", "It holds what rla.logger prints, if LOG_USED includes 'log'.");

function textTab(question, advice) {
  const label = `Search the ${question}`;
  const input = el("input", { type: "search", placeholder: label, "aria-label": label, maxLength: 1000 });
  input.oninput = () => {
    input.dataset.shown = input.value;
    view.set({ find: input.value }, { replace: true });
  };
  const [caption, cut, paused] = [el("span.muted.found"), el("span.muted.cut"), el("span.paused", { hidden: true }, "Paused while you read")];
  const follow = button("Go to the end", goToEnd, { hidden: true });
  const [listing, empty] = [el("pre.log"), emptyState(`The ${question} is empty`, advice)];
  const text = el("div.scroller.padded", { tabIndex: 0, role: "log", onscroll: () => (follow.hidden = isAtEnd() && paused.hidden) }, listing);
  const isNewSearch = changeDetector();
  // As text that can be compared, what each child of the listing shows.
  let shown = [];
  let latest;

  const isAtEnd = () => text.scrollHeight - text.scrollTop - text.clientHeight < 40;

  function goToEnd() {
    getSelection().removeAllRanges();
    text.scrollTop = text.scrollHeight;
    show(latest);
  }

  function show(answer) {
    latest = answer;
    const { lines, find = "", total, matches, isOfEnd, whole_file: file } = answer;
    setValue(input, view.get("find"));
    if (isNewSearch(find)) {
      fill(listing);
      shown = [];
    }
    const isReading = shown.length > 0 && (isSelected(listing) || !isAtEnd());
    const draw = find ? (match) => foundLine(match, find) : (line) => `${line}\n`;
    paused.hidden = advance(find ? matches : lines, draw, isReading);
    patch(caption, find && counted(total, matches.length, isOfEnd));
    patch(cut, file && cutNotice(shown.length, file));
    if (find || file || shown.length) empty.remove();
    else if (!empty.isConnected) text.append(empty);
    if (!isReading) text.scrollTop = text.scrollHeight;
    follow.hidden = isAtEnd() && paused.hidden;
  }

  /** Touches only the lines that came or went. False if that would move the text under a reader's eyes. */
  function advance(lines, draw, isReading) {
    const wanted = lines.map((line) => JSON.stringify(line));
    const start = overlapStart(shown, wanted);
    if (isReading && (start === shown.length || start + wanted.length > MAX_KEPT_LINES)) return false;
    const isLastRedrawn = start < shown.length && shown.at(-1) !== wanted[shown.length - 1 - start];
    if (isLastRedrawn && isSelected(listing.lastChild)) return false;
    if (isLastRedrawn) {
      listing.lastChild.remove();
      shown.pop();
    }
    const known = shown.length - start;
    listing.append(...lines.slice(known).map(draw));
    shown.push(...wanted.slice(known));
    if (!isReading) shown.splice(0, start).forEach(() => listing.firstChild.remove());
    return true;
  }

  return { node: el("div.tab", {}, el("div.bar", {}, input, caption, cut, el("span.spacer"), paused, follow), text), question, show };
}

/** Where in `shown` the lines of `wanted` begin, or its length if nowhere. A progress bar may have redrawn the last. */
function overlapStart(shown, wanted) {
  const last = shown.length - 1;
  for (let start = Math.max(shown.length - wanted.length, 0); start < shown.length; start++) {
    let at = start;
    while (at < shown.length && shown[at] === wanted[at - start]) at++;
    if (at > last || (at === last && (start < last || !start))) return start;
  }
  return shown.length;
}

function cutNotice(count, file) {
  const what = count ? `Only the last ${count.toLocaleString("en")} lines are shown.` : "The last line is over 1 MB, and is not shown.";
  const where = isReport ? "The whole file is not in this report: " : "A search reads the whole file, which is in the data root at ";
  return [`${what} ${where}`, el("code", {}, file)];
}

function counted(total, shown, isOfEnd) {
  const count = `${total.toLocaleString("en")} ${total === 1 ? "line" : "lines"}`;
  if (isOfEnd) return `${count} in the end of the file, which is all that this report holds`;
  return shown < total ? `${count}, of which these are the last ${shown.toLocaleString("en")}` : count;
}

function foundLine([number, line], find) {
  const parts = line.split(new RegExp(`(${find.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i"));
  const marked = parts.map((part, index) => (index % 2 ? el("mark", {}, part) : part));
  return el("div", {}, number && el("span.muted", {}, `${number}: `), marked);
}
