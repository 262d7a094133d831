// The source files that were stored with a run.

import { changeDetector, el, fill } from "./dom.js";
import { emptyState, errorState } from "./notices.js";
import { patch } from "./patch.js";
import { ask, isReport } from "./source.js";
import * as view from "./view.js";

export function sourceTab(run) {
  if (isReport) return { node: emptyState("Source is left out of reports", "Open the run with rla view to read it."), question: "about", show() {} };
  const list = el("nav.files", { "aria-label": "Source files" });
  const text = el("div.scroller.padded", { tabIndex: 0 });
  const hasChanged = changeDetector();

  async function show({ names, script, attempt }) {
    const name = view.get("file", names.includes(script) ? script : names[0]);
    const link = (file) =>
      el("a", { href: view.link({ file }), "aria-current": file === name ? "page" : null, "data-key": file }, file);
    const origin = `The source changed at a resume. This is that of start ${attempt}; the run's code folder has the earlier ones.`;
    list.hidden = !names.length;
    patch(list, attempt > 1 && el("p.muted", {}, origin), names.map(link));
    if (!hasChanged(name, attempt, names.includes(name))) return;
    if (!names.length) return fill(text, emptyState("No source was stored", "A run started from a script keeps a copy of it, and of what BACKUP_CONFIG names."));
    fill(text, listing(await ask("source", [["run", run], ["name", name]])));
    text.scrollTop = 0;
  }

  return { node: el("div.split", {}, list, text), question: "sources", show };
}

function listing({ error, lines }) {
  if (error) return errorState(error);
  if (!lines) return emptyState("This file is binary or over 1 MB", "Open it from the run's code folder.");
  const numbers = lines.map((_, index) => index + 1).join("\n");
  return el("div.listing", {}, el("pre.muted", { "aria-hidden": true }, numbers), el("pre.code", {}, lines.join("\n")));
}
