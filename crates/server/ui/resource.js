// The page of one connection, stream or pipeline.

import { activity, api, linkTo, pathOf, resources } from "./api.js";
import { chart } from "./charts.js";
import { badge, button, card, h, heading, live, problem, select, stat, tabs } from "./dom.js";
import { ago, bytes, count } from "./format.js";
import { preview, records } from "./records.js";

/** @import { Resource, Sample } from "./api.js" */

/** The sinks whose jobs carry a resource's records. @param {Resource} resource @param {Resource[]} all @returns {Resource[]} */
function sinksBehind(resource, all) {
  if (resource.spec.type === "sink") return all.filter(({ metadata }) => metadata.id === resource.metadata.id);
  const stream = resource.status.output ?? resource.metadata.name;
  return [
    ...new Set(all.filter(({ status }) => status.inputs?.includes(stream)).flatMap((next) => sinksBehind(next, all))),
  ];
}

/** @param {Resource} sink */
async function figures(sink) {
  const { samples } = await activity(sink);
  const { metrics, records_per_second: rate } = sink.status;
  /** @param {string} title @param {keyof Sample} key */
  const history = (title, key) =>
    card(
      title,
      chart(
        samples.map((sample) => ({ time: new Date(sample.time).toISOString(), [key]: sample[key] })),
        "line",
      ),
    );
  return [
    h(
      "div",
      "stats",
      stat("Records read", count(metrics?.read)),
      stat("Rows committed", count(metrics?.committed)),
      stat("Records a second", count(rate)),
      stat("Last commit", ago(metrics?.seconds_since_commit)),
      stat("Restarts", count(metrics?.restarts)),
      stat("Memory", bytes(metrics?.memory_bytes)),
    ),
    h(
      "div",
      "grid",
      history("Records a second", "rate"),
      history("Lag in records", "lag"),
      history("Seconds since a commit", "seconds_since_commit"),
    ),
  ];
}

/** @param {Resource} resource */
async function metrics(resource) {
  const sinks = sinksBehind(resource, await resources());
  const titled = async (/** @type {Resource} */ sink) => [
    resource.spec.type !== "sink" && h("h2", {}, "Into ", h("a", { href: linkTo(sink) }, sink.metadata.name)),
    ...(await figures(sink)),
  ];
  return sinks.length
    ? (await Promise.all(sinks.map(titled))).flat()
    : [h("p", "soft", "Records move once a sink drains this stream.")];
}

/** @param {Resource} resource */
async function log(resource) {
  const lines = (await activity(resource)).log.reverse();
  return [card("", records(lines, "Nothing has been logged."))];
}

/** @param {Resource} resource */
function definition({ spec }) {
  const properties = Object.entries(spec.properties ?? {}).map(([property, value]) => ({ property, value }));
  const fields = spec.schema_v2?.fields.map(({ name, type }) => ({ field: name, type }));
  return h(
    "div",
    "grid",
    properties.length > 0 && card("Properties", records(properties)),
    fields && card("Fields", records(fields, "The fields come from upstream.")),
    spec.sql && card("SQL", h("pre", {}, spec.sql)),
  );
}

/** @param {Resource} resource @param {HTMLSelectElement} start @param {Element} outcome */
function summary(resource, start, outcome) {
  const { kind, metadata, spec, status } = resource;
  const [path, isActive, isSink] = [pathOf(resource), status.target_state === "RUNNING", spec.type === "sink"];
  const post = (/** @type {string} */ action) => api(`${path}/${action}`, { method: "POST" });
  const activate = () => post(isSink ? `activate?start_position=${start.value}` : "activate");
  const remove = async () => {
    if (!confirm(`Delete the ${kind} ${metadata.name}? No topic or table is touched.`)) return;
    await api(path, { method: "DELETE" });
    location.hash = "#/";
  };
  const about = [kind === "connection" ? `${spec.connector} ${spec.type}` : kind, metadata.id, metadata.description];
  const error = status.last_runtime_error;
  start.hidden = isActive || !isSink;
  return [
    heading(
      metadata.name,
      about.filter(Boolean).join(" · "),
      badge(status.actual_state),
      status.table && h("a", { className: "button", href: `#/tables/${metadata.id}` }, "Table"),
      !isActive && button("Delete", outcome, remove),
      kind !== "stream" &&
        (isActive
          ? button("Deactivate", outcome, () => post("deactivate"))
          : button("Activate", outcome, activate, "primary")),
    ),
    status.reason && h("p", "soft", `Paused while ${status.reason}.`),
    error && problem(`Last error, at ${error.timestamp}:\n${error.message}`),
  ];
}

/** @param {AbortSignal} signal @param {string} kind @param {string} id @param {string} [chosen] */
export async function resourcePage(signal, kind, id, chosen) {
  /** @type {Resource} */
  const resource = await api(`resources/${kind}/${encodeURIComponent(id)}`);
  /** @type {Record<string, () => Node>} */
  const parts = {
    preview: () => preview(resource, signal),
    metrics: () => live(signal, 2, () => metrics(resource)),
    ...(kind === "connection" && { log: () => live(signal, 2, () => log(resource)) }),
    definition: () => definition(resource),
  };
  const tab = chosen && chosen in parts ? chosen : resource.spec.type === "sink" ? "metrics" : "preview";
  const [outcome, start] = [h("div"), select(["earliest", "latest"])];
  const position = h("label", "row soft", "If its target holds no positions, it starts at", start);
  const top = live(signal, 1, async () => {
    const parts = summary(await api(pathOf(resource)), start, outcome);
    position.hidden = start.hidden;
    return parts;
  });
  position.hidden = true;
  return [h("div", "stack", top, position, outcome, tabs(linkTo(resource), Object.keys(parts), tab)), parts[tab]()];
}
