// The answers that `rla view --export` stored in this file.

export const report = await unpack(document.getElementById("report"));

async function unpack(holder) {
  if (!holder) return null;
  const bytes = Uint8Array.from(atob(holder.textContent), (char) => char.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

export function answerFromReport(question, query) {
  const run = query.get("run");
  const mode = run || query.get("each") ? "each" : "grouped";
  const overview = report.overview[mode];
  const isShown = (line) => !query.getAll("hide").some((name) => name === line.key || name === line.anchor);
  const lines = overview.lines.filter((line) => (run ? line.run === run : isShown(line)));
  if (["root", "table", "scores"].includes(question)) return report[question];
  if (question === "overview") return run ? overviewOfRun(overview, lines) : overview;
  if (question === "curves") {
    const answer = curves(query.get("metric"), mode, lines, query.get("xlim"));
    return run && answer.lines ? { lines: answer.lines.map((line) => ({ ...line, panel: "" })) } : answer;
  }
  const answer = report.runs[run]?.[question] ?? { error: "This report does not hold that page. Open the runs with rla view." };
  return answer.lines && query.get("find") ? searched(answer.lines, query.get("find")) : answer;
}

/** The lines' numbers in the whole file are not known. */
function searched(lines, find) {
  const matches = lines.filter((line) => line.toLowerCase().includes(find.toLowerCase())).map((line) => [null, line]);
  return { find, total: matches.length, matches };
}

function overviewOfRun(overview, lines) {
  const metrics = overview.metrics.filter((name) => curves(name, "each", lines).lines?.length);
  return { ...overview, lines, metrics, panels: [{ key: "", title: "" }] };
}

function curves(metric, mode, wanted, xlim) {
  const answer = report.curves.find(([name]) => name === metric)[1][mode];
  if (answer.error) return answer;
  const lines = answer.lines.filter((line) => wanted.some(({ key }) => key === line.key));
  return { ...answer, lines: xlim ? lines.flatMap((line) => within(line, ...xlim.split(",").map(Number))) : lines };
}

/** With one more point on each side, as the server does it, so that the y axis fits what is in sight. */
function within(line, low, high) {
  if (line.x.at(-1) < low || line.x[0] > high) return [];
  const start = Math.max(line.x.findLastIndex((x) => x <= low), 0);
  const end = line.x.findLastIndex((x) => x < high) + 2;
  const cut = (value) => (Array.isArray(value) ? value.slice(start, end) : value);
  const breaks = line.breaks?.filter((at) => start < at && at < end).map((at) => at - start);
  return [{ ...Object.fromEntries(Object.entries(line).map(([name, value]) => [name, cut(value)])), breaks }];
}
