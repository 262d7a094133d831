// The source files that were stored with a run.

import { changeDetector, el, fill } from "./dom.js";
import { emptyState, errorState } from "./notices.js";
import { ask } from "./source.js";
import * as view from "./view.js";

export function sourceTab(run) {
  const list = el("nav.files", { "aria-label": "Source files" });
  const text = el("div.scroller.padded", { tabIndex: 0 });
  const hasChanged = changeDetector();

  async function show({ names, script }) {
    const name = view.get("file", names.includes(script) ? script : names[0]);
    if (!hasChanged(names, name, location.hash)) return;
    list.hidden = !names.length;
    if (!names.length) return fill(text, emptyState("No source was stored", "A run started from a script keeps a copy of it, and of what BACKUP_CONFIG names."));
    const link = (file) => el("a", { href: view.link({ file }), "aria-current": file === name ? "page" : null, "data-focus": file }, file);
    fill(list, names.map(link));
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
