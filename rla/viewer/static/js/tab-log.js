// The end of a run's log. It follows new lines unless the reader has scrolled up.

import { changeDetector, el, fill } from "./dom.js";
import { emptyState } from "./notices.js";

export function logTab() {
  const node = el("div.scroller.padded", { tabIndex: 0, role: "log" });
  const hasChanged = changeDetector();

  function show({ lines }) {
    const isAtEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 40;
    // New lines push old ones out, which would move the text under the reader's eyes.
    if (!isAtEnd || !hasChanged(lines)) return;
    const advice = "It holds what rla.logger prints, if LOG_USED includes 'log'.";
    fill(node, lines.length ? el("pre.log", {}, lines.join("\n")) : emptyState("The log is empty", advice));
    node.scrollTop = node.scrollHeight;
  }

  return { node, question: "log", show };
}
