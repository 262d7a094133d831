// Which lines the values of `hide` hide. One that was made under another grouping hides a line if it covers all its runs.

/** A bare key comes from an old bookmark. */
const ownEntries = (line) => [line.hide_entry, line.key];

export function isHiddenBy(entries, line) {
  const isGiven = (entry) => entries.includes(entry);
  return ownEntries(line).some(isGiven) || (line.hidden_by.length > 0 && line.hidden_by.every(isGiven));
}

/** The entries once `line` is switched on or off. The other `lines` stay as they are. */
export function switched(entries, line, lines) {
  if (!isHiddenBy(entries, line)) return [...entries, line.hide_entry];
  const rest = entries.filter((entry) => ![...ownEntries(line), ...line.hidden_by].includes(entry));
  const uncovered = lines.filter((other) => other.key !== line.key && isHiddenBy(entries, other) && !isHiddenBy(rest, other));
  return [...rest, ...uncovered.map((other) => other.hide_entry)];
}
