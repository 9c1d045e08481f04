// Records as a table whose nested values open in place, and the live preview of a stream.

import { allRows, pathOf, streamRows } from "./api.js";
import { card, empty, fill, h, problem } from "./dom.js";

/** @import { Resource, Row } from "./api.js" */

const MAX_SHOWN = 500;
const PREVIEW_ROWS = 50;

/** @param {unknown} value @returns {value is Row} */
const isRow = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @param {unknown} value @returns {Node} */
function cell(value) {
  if (value instanceof Node) return value;
  if (typeof value !== "object" || value === null)
    return h("span", value === null ? "soft" : "", String(value ?? "null"));
  const size = Object.keys(value).length;
  const details = h(
    "details",
    {},
    h("summary", {}, `${size} ${Array.isArray(value) ? "item" : "field"}${size === 1 ? "" : "s"}`),
  );
  const members = () =>
    Array.isArray(value) && value.every(isRow) && new Set(value.map((it) => JSON.stringify(Object.keys(it)))).size < 2
      ? value
      : Object.entries(value).map(([key, value]) => ({ key, value }));
  details.addEventListener("toggle", () => details.append(records(members())), { once: true });
  return details;
}

/** @param {Row} row */
const line = (row) => h("tr", {}, ...Object.values(row).map((value) => h("td", {}, cell(value))));

/** @param {Row[]} rows */
export function records(rows, nothing = "No rows.") {
  if (!rows.length) return empty(nothing);
  const head = h("thead", {}, h("tr", {}, ...Object.keys(rows[0]).map((name) => h("th", {}, name))));
  const rest = rows.length > MAX_SHOWN && h("small", {}, `The first ${MAX_SHOWN} of ${rows.length} rows.`);
  return h("div", "scroll", h("table", {}, head, h("tbody", {}, ...rows.slice(0, MAX_SHOWN).map(line))), rest);
}

/** The stream's first records and then, on request, new ones as they come. @param {Resource} resource @param {AbortSignal} left */
export function preview(resource, left) {
  const [shown, follows] = [h("div"), h("input", { type: "checkbox" })];
  const path = `${pathOf(resource)}/preview`;
  let reading = new AbortController();

  /** @param {Row[]} rows */
  function addNewest(rows) {
    const [body, newest] = [shown.querySelector("tbody"), rows.slice(-PREVIEW_ROWS).reverse()];
    if (!body) return newest.length ? fill(shown, records(newest)) : undefined;
    body.prepend(...newest.map(line));
    while (body.rows.length > PREVIEW_ROWS) body.deleteRow(-1);
  }

  /** @param {AbortSignal} signal */
  async function read(signal) {
    fill(shown, empty(follows.checked ? "Waiting for new records…" : "Reading…"));
    if (!follows.checked) {
      return fill(
        shown,
        records((await allRows(`${path}?count=${PREVIEW_ROWS}`, { signal })).rows, "The stream is empty."),
      );
    }
    while (!signal.aborted) {
      await streamRows(`${path}?count=1000&start_position=latest`, { signal }, addNewest);
      await new Promise((resume) => setTimeout(resume, 500));
    }
  }

  function restart() {
    reading.abort();
    reading = new AbortController();
    const signal = AbortSignal.any([left, reading.signal]);
    read(signal).catch((error) => signal.aborted || fill(shown, problem(error)));
  }

  follows.onchange = restart;
  restart();
  return card("", h("header", {}, h("h2", {}, "Records"), h("label", "row", follows, "Follow new records")), shown);
}
