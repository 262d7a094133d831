// The end of a run's output or log, or its lines that hold a text. It follows new lines unless the reader has scrolled up.

import { changeDetector, el, fill, setValue } from "./dom.js";
import { emptyState } from "./notices.js";
import { isReport } from "./source.js";
import * as view from "./view.js";

export const outputTab = () => textTab("output", "It holds all that the process printed, unless CAPTURE_OUTPUT is false.");
export const logTab = () => textTab("log", "It holds what rla.logger prints, if LOG_USED includes 'log'.");

function textTab(question, advice) {
  const label = `Search the ${question}`;
  const input = el("input", { type: "search", placeholder: label, "aria-label": label, maxLength: 1000 });
  input.oninput = () => {
    input.dataset.shown = input.value;
    view.set({ find: input.value }, { replace: true });
  };
  const caption = el("span.muted.found");
  const text = el("div.scroller.padded", { tabIndex: 0, role: "log" });
  const [hasChanged, isNewSearch] = [changeDetector(), changeDetector()];

  function show({ lines, find = "", total, matches }) {
    setValue(input, view.get("find"));
    const isAtEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 40;
    // New lines push old ones out, which would move the text under the reader's eyes.
    if (!(isNewSearch(find) || isAtEnd) || !hasChanged(lines, find, total, matches)) return;
    caption.textContent = find ? counted(total, matches.length) : "";
    if (find) fill(text, el("pre.log", {}, matches.map((match) => foundLine(match, find))));
    else fill(text, lines.length ? el("pre.log", {}, lines.join("\n")) : emptyState(`The ${question} is empty`, advice));
    text.scrollTop = text.scrollHeight;
  }

  return { node: el("div.tab", {}, el("div.bar", {}, input, caption), text), question, show };
}

function counted(total, shown) {
  const count = `${total.toLocaleString("en")} ${total === 1 ? "line" : "lines"}`;
  if (isReport) return `${count} in the end of the file, which is all that this report holds`;
  return shown < total ? `${count}, of which these are the last ${shown.toLocaleString("en")}` : count;
}

function foundLine([number, line], find) {
  const parts = line.split(new RegExp(`(${find.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i"));
  const marked = parts.map((part, index) => (index % 2 ? el("mark", {}, part) : part));
  return el("div", {}, number && el("span.muted", {}, `${number}: `), marked);
}
