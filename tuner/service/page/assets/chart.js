// A study's points and its front, as SVG.

import { element } from "./common.js";

const HEIGHT = 272, LEFT = 62, RIGHT = 16, TOP = 10, BOTTOM = 42;
const RADII = { other: 3, baseline: 4, front: 4.5, best: 7 };
const LEGEND = { best: "best", front: "front", baseline: "baseline", other: "others" };
const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });
const axisName = (metric) => (metric === "throughput" ? "throughput (tokens/s per device)" : metric);

function scale(values, from, to, tickCount) {
  const top = Math.max(...values) || 1;
  const power = 10 ** Math.floor(Math.log10(top / tickCount));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * tickCount >= top);
  const ticks = Array.from({ length: Math.ceil(top / step) + 1 }, (_, index) => index * step);
  return { ticks, at: (value) => from + ((to - from) * value) / ticks.at(-1) };
}

export function chart(study, width) {
  const { points, axes, slo } = study;
  const x = scale(points.map((point) => point.x), LEFT, width - RIGHT, width < 500 ? 4 : 8);
  const y = scale(points.map((point) => point.y), HEIGHT - BOTTOM, TOP, 5);
  const across = (value, style) =>
    element("line", { class: style, x1: LEFT, x2: width - RIGHT, y1: y.at(value), y2: y.at(value) });
  const upright = (value, style) =>
    element("line", { class: style, x1: x.at(value), x2: x.at(value), y1: TOP, y2: HEIGHT - BOTTOM });
  const label = (text, place, anchor = "middle") => element("text", { ...place, "text-anchor": anchor }, text);
  const dot = (point) =>
    element(
      "circle",
      { class: `dot ${point.role}`, cx: x.at(point.x), cy: y.at(point.y), r: RADII[point.role] },
      element("title", {}, `trial ${point.trial} at ${point.load}: ${figure(point.x)}, ${figure(point.y)}`),
    );
  const front = points.filter((point) => ["front", "best"].includes(point.role)).sort((a, b) => a.x - b.x);
  const drawing = element(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": `${axes[1]} against ${axes[0]}` },
    ...y.ticks.flatMap((tick) => [across(tick, "grid"), label(figure(tick), { x: LEFT - 6, y: y.at(tick) + 4 }, "end")]),
    ...x.ticks.map((tick) => label(figure(tick), { x: x.at(tick), y: HEIGHT - BOTTOM + 16 })),
    label(axisName(axes[0]), { x: (LEFT + width) / 2, y: HEIGHT - 6 }),
    label(axisName(axes[1]), { transform: `translate(10 ${(HEIGHT - BOTTOM) / 2}) rotate(-90)` }),
    slo[axes[0]] <= x.ticks.at(-1) ? upright(slo[axes[0]], "limit") : null,
    slo[axes[1]] <= y.ticks.at(-1) ? across(slo[axes[1]], "limit") : null,
    element("polyline", { points: front.map((point) => `${x.at(point.x)},${y.at(point.y)}`).join(" ") }),
    ...Object.keys(RADII).flatMap((role) => points.filter((point) => point.role === role).map(dot)),
  );
  const keys = Object.entries(LEGEND).map(([role, name]) => element("span", { class: `dot ${role}` }, `● ${name}`));
  return element("div", {}, drawing, element("div", { class: "legend" }, ...keys));
}
