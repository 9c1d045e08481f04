// Line and bar charts in SVG.

import { empty, h } from "./dom.js";
import { instant, short } from "./format.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [210, 40, 14, 10, 24];
const MAX_SERIES = 5;
const MAX_BARS = 60;
const LETTER_WIDTH = 6.2;
const DAY = 86_400_000;

/** @param {string} tag @param {Record<string, string | number>} attributes @param {(Node | string)[]} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** Round values that span zero and all the numbers. @param {number[]} numbers */
function ticks(numbers) {
  const [least, most] = [Math.min(0, ...numbers), Math.max(0, ...numbers)];
  const rough = (most - least || 4) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= rough) ?? 10);
  const first = Math.floor(least / step);
  return Array.from({ length: Math.max(Math.ceil(most / step) - first, 1) + 1 }, (_, index) => (first + index) * step);
}

/** @param {number[][]} points @param {number} floor */
function curve(points, floor) {
  const line = points.map((point) => point.join(",")).join(" ");
  const area = points.length ? `${points[0][0]},${floor} ${line} ${points[points.length - 1][0]},${floor}` : "";
  return [svg("polygon", { class: "area", points: area }), svg("polyline", { class: "curve", points: line })];
}

/** @param {number[]} values */
export function sparkline(values) {
  const most = Math.max(1, ...values);
  const points = values.map((value, index) => [
    (100 * index) / Math.max(values.length - 1, 1),
    39 - (36 * value) / most,
  ]);
  const attributes = { class: "spark series-0", viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img" };
  return svg("svg", { ...attributes, "aria-label": "Records a second, lately" }, ...curve(points, 40));
}

/**
 * Where each value stands along the axis, from 0 to 1, and the labels under it.
 * @param {unknown[]} values @param {boolean} bars @param {number} width
 * @returns {{places: number[], labels: [number, string][]}}
 */
function axis(values, bars, width) {
  const times = values.map(instant);
  const isTime = times.every(Number.isFinite);
  const numbers = isTime ? times : values.map((value) => Number(value ?? NaN));
  const [first, span] = [Math.min(...numbers), Math.max(...numbers) - Math.min(...numbers)];
  /** @param {number} time */
  const clock = (time) =>
    new Date(time).toISOString().slice(...(span > 3 * DAY ? [0, 10] : [11, span > 600_000 ? 16 : 19]));
  if (!bars && span > 0) {
    const label = isTime ? clock : short;
    const places = numbers.map((number) => (number - first) / span);
    return { places, labels: [0.06, 0.35, 0.65, 0.94].map((place) => [place, label(first + place * span)]) };
  }
  const places = values.map((_, index) => (index + 0.5) / values.length);
  const every = Math.ceil((values.length * 48) / width);
  const letters = Math.floor((width * every) / values.length / LETTER_WIDTH);
  /** @type {[number, string][]} */
  const labels = values.map((value, index) => {
    const text = isTime && span > 0 ? clock(times[index]) : String(value);
    return [places[index], text.length > letters ? `${text.slice(0, letters - 1)}…` : text];
  });
  return { places, labels: labels.filter((_, index) => index % every === 0) };
}

/**
 * The first column is the axis, and each other column of numbers a series.
 * @param {import("./api.js").Row[]} all @param {string} shape `line` or `bar`
 */
export function chart(all, shape, width = 400) {
  const bars = shape === "bar";
  const rows = bars ? all.slice(0, MAX_BARS) : all;
  const [key, ...others] = Object.keys(rows[0] ?? {});
  const names = others.filter((name) => rows.every((row) => Number.isFinite(Number(row[name])))).slice(0, MAX_SERIES);
  if (!names.length)
    return empty(rows.length ? "A chart needs a column for its axis, then one of numbers." : "No data yet.");

  const levels = ticks(names.flatMap((name) => rows.map((row) => Number(row[name]))));
  const [floor, ceiling, inner] = [levels[0], levels[levels.length - 1], width - LEFT - RIGHT];
  const x = (/** @type {number} */ place) => LEFT + place * inner;
  const y = (/** @type {number} */ value) => TOP + ((HEIGHT - TOP - BOTTOM) * (ceiling - value)) / (ceiling - floor);
  const { places, labels } = axis(
    rows.map((row) => row[key]),
    bars,
    inner,
  );
  const thickness = Math.min((0.7 * inner) / rows.length, 90) / names.length;

  const series = names.map((name, number) => {
    const points = rows
      .map((row, index) => ({ row, left: x(places[index]), top: y(Number(row[name])) }))
      .filter(({ row }) => row[name] !== null)
      .sort((one, other) => one.left - other.left);
    const marks = points.map(({ row, left, top }) => {
      const tip = svg("title", {}, `${row[key]}\n${name}: ${row[name]}`);
      if (!bars) return svg("circle", { class: points.length > 1 ? "dot" : "dot alone", cx: left, cy: top, r: 4 }, tip);
      const box = { x: left + (number - names.length / 2) * thickness, y: Math.min(top, y(0)), width: thickness };
      return svg("rect", { class: "bar", ...box, height: Math.abs(y(0) - top), rx: 3 }, tip);
    });
    const line = bars
      ? []
      : curve(
          points.map(({ left, top }) => [left, top]),
          y(0),
        );
    return svg("g", { class: `series-${number}` }, ...line, ...marks);
  });
  const rules = levels.flatMap((level) => [
    svg("line", { class: "rule", x1: LEFT, x2: width - RIGHT, y1: y(level), y2: y(level) }),
    svg("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, short(level)),
  ]);
  const captions = labels.map(([place, text]) =>
    svg("text", { x: x(place), y: HEIGHT - 5, "text-anchor": "middle" }, text),
  );
  const frame = {
    class: "chart",
    viewBox: `0 0 ${width} ${HEIGHT}`,
    role: "img",
    "aria-label": `${names.join(", ")} by ${key}`,
  };
  return h(
    "div",
    {},
    svg("svg", frame, ...rules, ...captions, ...series),
    names.length > 1 && h("div", "row", ...names.map((name, number) => h("span", `series-${number}`, `● ${name}`))),
    rows.length < all.length && h("small", {}, `The first ${MAX_BARS} of ${all.length} rows.`),
  );
}
