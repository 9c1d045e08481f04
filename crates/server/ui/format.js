// Numbers for people.

const NONE = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number | null | undefined} number */
export const count = (number) => number?.toLocaleString("en", { maximumFractionDigits: 0 }) ?? NONE;

/** @param {number} number */
export const short = (number) =>
  Math.abs(number) < 1 ? String(Number(number.toPrecision(2))) : compact.format(number);

/** @param {number | null | undefined} size */
export function bytes(size) {
  if (typeof size !== "number") return NONE;
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number | null | undefined} seconds */
export function ago(seconds) {
  if (typeof seconds !== "number") return NONE;
  if (seconds < 120) return `${Math.max(Math.round(seconds), 0)} s ago`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min ago` : `${Math.round(seconds / 3600)} h ago`;
}

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** Milliseconds since 1970, or NaN. A time without a zone is in UTC. @param {unknown} value */
export function instant(value) {
  const parts = /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+)(.*))?$/.exec(String(value));
  return parts ? Date.parse(`${parts[1]}T${parts[2] ?? "00:00"}${parts[3] || "Z"}`) : NaN;
}
