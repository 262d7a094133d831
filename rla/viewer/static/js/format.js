// Numbers for people.

/** Text passes through, and a missing value becomes a dash. */
export function rounded(value, digits = 4) {
  if (typeof value !== "number") return value ?? "–";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e12)) return Number(value.toPrecision(digits)).toExponential();
  if (Number.isInteger(value) || size >= 10 ** (digits - 1)) return Math.round(value).toLocaleString("en-US");
  return String(Number(value.toPrecision(digits)));
}

export const exact = (value) => String(value ?? "–");

export const counted = (count, noun) => `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  const units = [["h", 3600], ["min", 60], ["s", 1], ["ms", 1e-3], ["µs", 1e-6]];
  const [unit, size] = units.find(([, least]) => seconds >= least) ?? ["s", 1];
  return `${rounded(seconds / size, 3)} ${unit}`;
}

export function byteUnit(bytes) {
  return [["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find(([, least]) => bytes >= least) ?? ["B", 1];
}

export function byteSize(bytes) {
  const [unit, size] = byteUnit(bytes);
  return bytes === null ? "–" : `${rounded(bytes / size, 3)} ${unit}`;
}
