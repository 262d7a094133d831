// Where answers come from: the server, or the exported file itself.

import { answerFromReport, report } from "./report.js";

export const isReport = Boolean(report);

/** The server is gone, or is no longer the one that printed this address. */
export class Unreachable extends Error {}

/** `entries` are pairs of a name and a value. What the user can mend comes back as `{ error }`. */
export async function ask(question, entries = []) {
  const query = new URLSearchParams(entries);
  if (isReport) return answerFromReport(question, query);
  let response;
  try {
    response = await fetch(`api/${question}?${query}`);
    if (response.ok) return await response.json();
  } catch {
    throw new Unreachable("rla view does not answer. If it was stopped, start it again and open the address it prints.");
  }
  if (response.status === 403) throw new Unreachable("rla view was restarted. Open the new address that it printed.");
  return { error: `rla view could not answer (${response.status}). Its terminal shows why.` };
}

export function mediaUrl(run, file) {
  return isReport ? file.url : `media?${new URLSearchParams({ run, name: file.name })}`;
}
