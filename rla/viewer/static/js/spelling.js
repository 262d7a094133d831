// Spells values so that those which differ look different.

import { exact, rounded } from "./format.js";

const [LEAST_DIGITS, ALL_DIGITS] = [4, 17];
// Computed values that agree this far differ by the noise of their arithmetic.
const COMPUTED_DIGITS = 8;
const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

/** Text is quoted where it would pass for a number or for nothing. An integer too large for JavaScript comes as text. */
export function literal(value) {
  if (typeof value !== "string") return exact(value);
  const isLargeInteger = /^-?\d+$/.test(value) && !Number.isSafeInteger(Number(value));
  const misleads = (NUMBER.test(value) && !isLargeInteger) || /^$|^\s|\s$|^"|^–$/.test(value);
  return misleads ? `"${value}"` : value;
}

/** A function that spells any of the values. A number gets more digits only if another would look the same. */
export function roundedApart(values) {
  const digits = new Map(values.filter((value) => typeof value === "number").map((value) => [value, LEAST_DIGITS]));
  const texts = new Map([...digits.keys()].map((value) => [value, rounded(value, LEAST_DIGITS)]));
  for (;;) {
    const alike = Map.groupBy(texts.keys(), (value) => texts.get(value).replaceAll(",", ""));
    const unclear = [...alike.values()].filter((group) => group.length > 1).flat().filter((value) => digits.get(value) < ALL_DIGITS);
    if (!unclear.length) return (value) => texts.get(value) ?? literal(value);
    for (const value of unclear) {
      digits.set(value, digits.get(value) + 1);
      texts.set(value, rounded(value, digits.get(value)));
    }
  }
}

/** For computed values that stand together: a function that gives the digits at which each differs from the others. */
export function digitsApart(values, least = LEAST_DIGITS) {
  const text = (value, digits) => rounded(value, digits).replaceAll(",", "");
  const alike = Map.groupBy(values, (value) => text(value, least));
  return (value) => {
    const distinct = (digits) => new Set(alike.get(text(value, least)).map((other) => text(other, digits))).size;
    let digits = least;
    while (distinct(digits) < distinct(COMPUTED_DIGITS)) digits++;
    return digits;
  };
}

export const localTime = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
