// Where answers come from: the server, or the exported file itself.

import { answerFromReport, report } from "./report.js";

export const isReport = Boolean(report);

/** The server is gone, or is no longer the one that printed this address. */
export class Unreachable extends Error {}

/** `entries` are pairs of a name and a value. What the user can mend comes back as `{ error }`. */
export async function ask(question, entries = []) {
  const query = new URLSearchParams(entries);
  if (isReport) return answerFromReport(question, query);
  return request(`api/${question}?${query}`, (response) => response.json());
}

/** `{ name, content }` of a file that the server makes, or `{ error }`. */
export function fetchFile(url) {
  return request(url, async (response) => ({ name: nameOf(response), content: await response.blob() }));
}

async function request(url, read) {
  let response;
  try {
    response = await fetch(url);
    if (response.ok) return await read(response);
  } catch {
    throw new Unreachable("rla view does not answer. If it was stopped, start it again and open the address it prints.");
  }
  if (response.status === 403) throw new Unreachable("rla view was restarted. Open the new address that it printed.");
  // rla's own errors come as plain text, and name their remedy.
  const isExplained = response.status === 404 && response.headers.get("Content-Type")?.startsWith("text/plain");
  return { error: isExplained ? (await response.text()).trim() : `rla view could not answer (${response.status}). Its terminal shows why.` };
}

function nameOf(response) {
  const header = response.headers.get("Content-Disposition");
  const encoded = header.match(/filename\*=UTF-8''([^;]+)/);
  return encoded ? decodeURIComponent(encoded[1]) : header.match(/filename="?([^";]+)/)[1];
}

export function mediaUrl(run, file) {
  return isReport ? file.url : `media?${new URLSearchParams({ run, name: file.name })}`;
}
