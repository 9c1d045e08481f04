// The SQL page, and the dashboard of the charts that were saved from it.

import { allRows, api, pathOf, resources } from "./api.js";
import { chart } from "./charts.js";
import { button, card, empty, fill, h, heading, live, select } from "./dom.js";
import { count } from "./format.js";
import { records } from "./records.js";

/** @import { Resource, Row } from "./api.js" */

const REFRESH_SECONDS = 10;

/** @param {string} table */
const sampleOf = (table) =>
  `SELECT * FROM ${table
    .split(".")
    .map((part) => `\`${part.replaceAll("`", "``")}\``)
    .join(".")} LIMIT 100`;

/** @param {AbortSignal} signal @param {string} [id] a chart or a sink to begin with */
export async function sqlPage(signal, id) {
  const all = await resources();
  const tables = [...new Set(all.flatMap(({ status }) => status.table ?? []))];
  const chosen = all.find(({ metadata }) => metadata.id === id);
  const saved = chosen?.kind === "chart" ? chosen : undefined;
  const table = chosen?.status.table ?? tables[0];
  const editor = h("textarea", {
    rows: 8,
    spellcheck: false,
    ariaLabel: "Query",
    value: saved?.spec.sql ?? (table ? sampleOf(table) : ""),
  });
  const shape = Object.assign(select(["table", "line", "bar"]), {
    ariaLabel: "Show as",
    value: saved?.spec.type ?? "table",
  });
  const title = h("input", {
    placeholder: "Chart title",
    ariaLabel: "Chart title",
    value: saved?.metadata.description ?? "",
  });
  const [outcome, result, summary] = [
    h("div"),
    h("div", {}, empty("Run a query to see its rows.")),
    h("h2", {}, "Result"),
  ];
  /** @type {{sql: string, rows: Row[]} | undefined} */
  let answer;

  const save = button(
    "Save to dashboard",
    outcome,
    async () => {
      const name =
        saved?.metadata.name ??
        title.value
          .toLowerCase()
          .match(/[\p{L}\p{N}]+/gu)
          ?.join("-");
      if (!name) throw new Error("Give the chart a title.");
      const document = {
        kind: "chart",
        metadata: { name, description: title.value },
        spec: { type: shape.value, sql: answer?.sql },
      };
      await (saved ? api("apply", { body: [document] }) : api("resources", { body: document }));
      location.hash = "#/dashboard";
    },
    "primary",
  );
  const draw = () => {
    save.hidden = title.hidden = shape.value === "table" || !answer;
    if (answer) fill(result, shape.value === "table" ? records(answer.rows) : chart(answer.rows, shape.value, 1000));
  };
  const ask = async () => {
    const [sql, began] = [editor.value, performance.now()];
    const { rows, cut } = await allRows("sql", { body: { sql }, signal });
    answer = { sql, rows };
    fill(summary, `${count(rows.length)} rows in ${((performance.now() - began) / 1000).toFixed(1)} s${cut}`);
    draw();
  };
  const run = button("Run", outcome, ask, "primary");
  shape.onchange = draw;
  editor.onkeydown = (event) => void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && run.click());
  draw();
  if (chosen) run.click();
  return [
    heading(
      "SQL",
      tables.length
        ? `Tables: ${tables.join(", ")}`
        : "Queries read the tables of the Iceberg sinks, and there is none yet.",
    ),
    card(
      "",
      editor,
      h("div", "row", run, h("small", {}, "Ctrl+Enter. For a chart, put its axis in the first column.")),
      outcome,
    ),
    card("", h("header", {}, summary, title, save, shape), result),
  ];
}

/** @param {AbortSignal} signal */
export async function dashboard(signal) {
  const panel = (/** @type {Resource} */ resource) => {
    const { metadata, spec } = resource;
    const [outcome, removed] = [h("div"), new AbortController()];
    const draw = async () => {
      const { rows, cut } = await allRows("sql", { body: { sql: spec.sql }, signal });
      return [chart(rows, spec.type ?? "line", 520), cut && h("small", {}, `${count(rows.length)} rows${cut}`)];
    };
    const remove = button("Remove", outcome, async () => {
      if (!confirm(`Remove the chart ${metadata.name}?`)) return;
      await api(pathOf(resource), { method: "DELETE" });
      removed.abort();
      element.remove();
    });
    const edit = h("a", { className: "button", href: `#/sql/${metadata.id}` }, "Edit");
    const top = h("header", {}, h("h2", {}, metadata.description ?? metadata.name), edit, remove);
    const element = card("", top, outcome, live(AbortSignal.any([signal, removed.signal]), REFRESH_SECONDS, draw));
    return element;
  };
  const panels = (await resources("chart")).map(panel);
  return [
    heading(
      "Dashboard",
      `Refreshed every ${REFRESH_SECONDS} seconds. Times are in UTC.`,
      h("a", { className: "button primary", href: "#/sql" }, "New chart"),
    ),
    panels.length
      ? h("div", "grid wide", ...panels)
      : card("", empty("Charts that you save on the SQL page appear here.")),
  ];
}
