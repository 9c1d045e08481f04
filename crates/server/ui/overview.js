// Each flow from its source to its sink.

import { activity, api, linkTo, resources } from "./api.js";
import { sparkline } from "./charts.js";
import { badge, card, empty, h, heading, live, problem, stat } from "./dom.js";
import { ago, count, sum } from "./format.js";
import { records } from "./records.js";

/** @import { Resource } from "./api.js" */

/** @param {Resource} resource */
function node(resource) {
  const { kind, metadata, spec, status } = resource;
  const fields = spec.schema_v2?.fields.length;
  const label = kind === "connection" ? `${spec.connector} ${spec.type}` : kind;
  const shape = fields ? `${fields} fields` : "fields from upstream";
  const detail = kind === "stream" ? shape : (status.table ?? spec.properties?.topic ?? (spec.sql && "SQL"));
  const top = h("header", {}, h("small", {}, label), badge(status.actual_state));
  return h(
    "a",
    { className: `node ${kind}`, href: linkTo(resource) },
    top,
    h("b", {}, metadata.name),
    h("small", {}, detail),
  );
}

/** What leads up to a resource, by the first input of each. @param {Resource} last @param {Resource[]} all @returns {Resource[]} */
function chain(last, all) {
  const before = all.find(({ kind, metadata, status }) =>
    last.kind === "stream"
      ? status.output === last.metadata.name
      : kind === "stream" && metadata.name === last.status.inputs?.[0],
  );
  return before ? [...chain(before, all), last] : [last];
}

/** @param {Resource[]} members */
async function flow(members) {
  const last = members[members.length - 1];
  const { metrics, records_per_second: rate, reason } = last.status;
  const failing = members.filter(({ status }) => status.actual_state === "RETRYING").at(-1);
  const samples = metrics ? (await activity(last)).samples : [];
  const nodes = members.flatMap((member, index) => [index > 0 && h("span", "link"), node(member)]);
  const figures = metrics && [
    stat("Records/s", count(rate), ""),
    stat("Lag", count(metrics.lag), ""),
    stat("Last commit", ago(metrics.seconds_since_commit), ""),
    stat("Rows committed", count(metrics.committed), ""),
    stat("Bad records", count(metrics.dead_letters + metrics.skipped), ""),
    sparkline(samples.slice(-30).map((sample) => sample.rate)),
  ];
  return card(
    "",
    h("div", rate ? "chain flowing" : "chain", ...nodes),
    figures && h("div", "figures", ...figures),
    reason && h("p", "soft", `Paused while ${reason}.`),
    failing && problem(failing.status.last_runtime_error?.message),
  );
}

async function submittedJobs() {
  /** @type {import("./api.js").Row[]} */
  const jobs = await api("/running-jobs");
  const rows = jobs.map((job) => ({
    id: job.jobId,
    name: job.jobName,
    read: job.metrics.SourceReceivedCount,
    error: job.errorMsg,
  }));
  return jobs.length > 0 && card("Submitted jobs", records(rows));
}

/** @param {AbortSignal} signal */
export function overview(signal) {
  const draw = async () => {
    const all = await resources();
    const isEnd = (/** @type {Resource} */ { kind, metadata, spec }) =>
      spec.type === "sink" || (kind === "stream" && !all.some(({ status }) => status.inputs?.includes(metadata.name)));
    const chains = all.filter(isEnd).map((end) => chain(end, all));
    const unseen = all.filter((resource) => resource.kind === "stream" && !chains.flat().includes(resource));
    const flows = await Promise.all([...chains, ...unseen.map((stream) => chain(stream, all))].map(flow));
    const states = all.filter(({ kind }) => kind === "connection").map(({ status }) => status);
    return [
      h(
        "div",
        "stats",
        stat(
          "Connections running",
          `${states.filter((it) => it.actual_state === "RUNNING").length} of ${states.length}`,
        ),
        stat("Records a second", count(sum(states.map((it) => it.records_per_second ?? 0)))),
        stat("Lag in records", count(sum(states.map((it) => it.metrics?.lag ?? 0)))),
        stat("Rows committed", count(sum(states.map((it) => it.metrics?.committed ?? 0)))),
      ),
      ...flows,
      !flows.length &&
        card("", empty("Nothing flows yet. ", h("a", { href: "#/new/source" }, "Connect a source"), " to begin.")),
      await submittedJobs(),
    ];
  };
  const add = (/** @type {string} */ what) =>
    h("a", { className: what === "source" ? "button primary" : "button", href: `#/new/${what}` }, `New ${what}`);
  return [
    heading("Overview", "Every flow, from source to sink.", add("pipeline"), add("sink"), add("source")),
    live(signal, 2, draw),
  ];
}
