// Taking a view away: as a file that the server makes, or as a command.

import { button, el } from "./dom.js";
import { errorState, toast } from "./notices.js";
import { ask, fetchFile, isReport } from "./source.js";

const FORMATS = ["pdf", "svg", "png", "csv"];
const KEEP_FILE_MILLISECONDS = 60_000;

/** A button for each format. `entries` gives the view to send along. A report has no server to draw them. */
export function saveButtons(route, entries, formats = FORMATS) {
  if (isReport) return [];
  return formats.map((format) => {
    const name = format.toUpperCase();
    const save = () => download(`${route}?${new URLSearchParams([...entries(), ["format", format]])}`, `the ${name}`);
    return button(name, save, { "aria-label": `Save as ${name}`, title: `Save as ${name}` });
  });
}

/** A plain link would fail in silence. `what` names the file in messages. */
export async function download(url, what) {
  toast(`Making ${what}…`);
  const { name, content, error } = await fetchFile(url).catch((lost) => ({ error: lost.message }));
  if (error) return toast(el("b", {}, `Could not save ${what}`), errorState(error));
  const href = URL.createObjectURL(content);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MILLISECONDS);
  toast(`Saved ${name}`);
}

export async function copyCommand(question, entries, note = "") {
  const answer = await ask(question, entries).catch((lost) => ({ error: lost.message }));
  if (answer.error) return toast(answer.error);
  const isCopied = await navigator.clipboard.writeText(answer.command).then(() => true, () => false);
  const title = isCopied ? "Copied" : "The browser refused the clipboard. Copy this:";
  toast(el("b", {}, title), el("code", {}, answer.command), note && el("p", {}, note));
}
