// Wording numbers and lists, and the few operations on arrays that JavaScript lacks.

const unique = (items) => [...new Set(items)];
const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);
const largest = (items, value) => items.reduce((a, item) => Math.max(a, value(item)), -Infinity);
const smallest = (items, value) => -largest(items, (item) => -value(item));
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** The items that have the same key, in order of appearance. */
function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

const NUMBERS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 15 });
const number = (value) => NUMBERS.format(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const times = (count) => (count === 1 ? "once" : `${number(count)} times`);
const percent = (share) => (share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
const dotted = (...parts) => parts.filter(Boolean).join(" · ");

function listed(names, most = 3) {
  if (names.length <= most + 1) return names.join(", ");
  return `${names.slice(0, most).join(", ")} and ${number(names.length - most)} more`;
}

/** Cut in the middle, since names that begin alike often differ at their end. */
function shortened(text, most) {
  const letters = [...text];
  if (letters.length <= most) return text;
  const half = Math.floor(most / 2);
  return [...letters.slice(0, half), "…", ...letters.slice(1 - half)].join("");
}

function scaled(value, units) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= 1000;
  return `${number(Number(value.toPrecision(3)))} ${units[unit]}`;
}

const bytes = (count) => scaled(count, ["B", "kB", "MB", "GB", "TB"]);
const duration = (seconds) => scaled(seconds * 1e9, ["ns", "µs", "ms", "s"]);
