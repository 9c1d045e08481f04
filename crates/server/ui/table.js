// The Iceberg tables that sinks write.

import { allRows, api, linkTo, resources } from "./api.js";
import { badge, card, h, heading, live, stat, tabs } from "./dom.js";
import { ago, bytes, count, instant, sum } from "./format.js";
import { records } from "./records.js";

/** @import { Resource, Row } from "./api.js" */

const SMALL_FILE_BYTES = 8 << 20;
const MANY_FILES = 100;
const CONTENTS = ["data", "position deletes", "equality deletes"];

/** @param {AbortSignal} signal */
export function tablesPage(signal) {
  const row = (/** @type {Resource} */ sink) => ({
    Table: h("a", { href: `#/tables/${sink.metadata.id}` }, sink.status.table),
    "Written by": h("a", { href: linkTo(sink) }, sink.metadata.name),
    State: badge(sink.status.actual_state),
    "Last commit": ago(sink.status.metrics?.seconds_since_commit),
  });
  const draw = async () => {
    const sinks = (await resources("connection")).filter(({ status }) => status.table);
    return [card("", records(sinks.map(row), "No Iceberg sink has been made yet."))];
  };
  return [heading("Tables", "What the Iceberg sinks write."), live(signal, 2, draw)];
}

/** @param {Row[]} snapshots */
const newestFirst = (snapshots) =>
  snapshots.toSorted((one, other) => instant(other.committed_at) - instant(one.committed_at));

/** @param {Row[]} snapshots @param {Row[]} files @param {string} cut */
function health(snapshots, files, cut) {
  const data = files.filter((file) => file.content === 0);
  const [deletes, small] = [
    files.length - data.length,
    data.filter((file) => file.file_size_in_bytes < SMALL_FILE_BYTES).length,
  ];
  const [newest] = newestFirst(snapshots);
  const found = `${count(small)} data files under ${bytes(SMALL_FILE_BYTES)} and ${count(deletes)} delete files${cut}`;
  const verdict = small + deletes > MANY_FILES ? `Due for compaction: ${found}.` : `In good shape: ${found}.`;
  const figures = [
    stat("Rows in data files", count(sum(data.map((file) => file.record_count)))),
    stat("Size", bytes(sum(files.map((file) => file.file_size_in_bytes)))),
    stat("Data files", count(data.length)),
    stat("Snapshots", count(snapshots.length)),
    stat("Newest snapshot", ago(newest && (Date.now() - instant(newest.committed_at)) / 1000)),
  ];
  return [h("div", "stats", ...figures), card("Health", h("p", {}, verdict))];
}

/** @param {Row} snapshot */
const snapshotRow = ({ committed_at, snapshot_id, operation, summary }) => ({
  committed_at,
  snapshot_id,
  operation,
  added_records: summary["added-records"] ?? 0,
  total_records: summary["total-records"],
  summary,
});

/** @param {Row} file */
const fileRow = (file) => ({
  file: file.file_path.split("/").at(-1),
  content: CONTENTS[file.content],
  partition: file.partition,
  records: count(file.record_count),
  size: bytes(file.file_size_in_bytes),
});

/** @param {string | null} base64 */
const decoded = (base64) =>
  base64 && new TextDecoder().decode(Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0)));

/** @param {Row} letter */
const letterRow = ({ origin, field, reason, key, value, headers }) => ({
  origin,
  field,
  reason,
  value: decoded(value),
  key: decoded(key),
  headers,
});

/** @param {AbortSignal} signal @param {string} id */
export async function tablePage(signal, id, tab = "summary") {
  /** @type {Resource} */
  const sink = await api(`resources/connection/${encodeURIComponent(id)}`);
  const read = (/** @type {string} */ part) => allRows(`tables/${sink.metadata.id}/${part}`, { signal });
  /** @param {string} part @param {(rows: Row[]) => Row[]} shape */
  const listing = async (part, shape = (rows) => rows) => {
    const { rows, cut } = await read(part);
    return [card(`${count(rows.length)} ${part.replace("-", " ")}${cut}`, records(shape(rows)))];
  };
  /** @type {Record<string, () => Promise<Node[]>>} */
  const parts = {
    summary: async () => {
      const [snapshots, files, columns] = await Promise.all(["snapshots", "files", "columns"].map(read));
      return [...health(snapshots.rows, files.rows, files.cut), card("Schema", records(columns.rows))];
    },
    rows: () => listing("rows"),
    snapshots: () => listing("snapshots", (rows) => newestFirst(rows).map(snapshotRow)),
    files: () => listing("files", (rows) => rows.map(fileRow)),
    "dead-letters": async () => {
      const keeps = (await resources("connection")).some(({ spec }) =>
        /dlq/i.test(spec.properties?.["parse-error-policy"] ?? ""),
      );
      return keeps
        ? listing("dead-letters", (rows) => rows.map(letterRow))
        : [card("", records([], "A source with parse-error-policy=DLQ puts its bad records here."))];
    },
  };
  return [
    heading(
      sink.status.table ?? id,
      h("a", { href: linkTo(sink) }, `Written by ${sink.metadata.name}`),
      h("a", { className: "button", href: `#/sql/${id}` }, "Query"),
    ),
    tabs(`#/tables/${id}`, Object.keys(parts), tab),
    live(signal, 60, parts[tab] ?? parts.summary),
  ];
}
