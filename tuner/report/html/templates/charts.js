"use strict";

const nameOf = (point) => `Trial ${point.trial} at ${point.load}`;
const MOST_CURVES = 12;

let chosen = data.points.find((point) => point.isBest) ?? data.points.at(-1);

// A limit is a trace, so that the axes make room for it and the legend can hide it.
function limitLine(metric, along, across) {
  if (!(metric in data.slo)) return [];
  const known = across.filter((value) => value !== undefined).sort((a, b) => a - b);
  return [{
    name: `SLO ${figure(data.slo[metric])}`,
    mode: "lines",
    [along]: [data.slo[metric], data.slo[metric]],
    [along === "x" ? "y" : "x"]: [0.9 * known[0], 1.1 * known.at(-1)],
    line: { color: colour("bad"), dash: "dash", width: 1.5 },
    hoverinfo: "skip",
  }];
}

function trace(name, points, xOf, y, style) {
  const describe = (point) => {
    const changes = data.configs[point.trial].changes.split(" ").slice(0, 10).map((c) => asText(c.slice(0, 50)));
    return [`<b>${asText(nameOf(point))}</b>`, ...changes].join(point.isBaseline ? " " : "<br>");
  };
  return {
    name,
    mode: "markers",
    x: points.map(xOf),
    y: points.map((point) => point.metrics[y]),
    customdata: points.map((point) => point.index),
    text: points.map(describe),
    hovertemplate: "%{text}<br>%{x:,.4~r}, %{y:,.4~r}<extra></extra>",
    ...style,
  };
}

function errorBar(points, metric) {
  const reach = (end) => points.map((p) => Math.abs((p.intervals[metric]?.[end] ?? p.metrics[metric]) - p.metrics[metric]));
  return { array: reach(1), arrayminus: reach(0), symmetric: false, color: colour("good"), thickness: 1 };
}

const joined = (name, size = 7) => ({ mode: "lines+markers", line: { color: colour(name) }, marker: { size } });

function drawFront(x, y) {
  const xOf = (point) => point.metrics[x];
  const those = (test) => data.points.filter(test);
  const others = those((point) => !point.onFront && !point.isBaseline);
  const best = those((point) => point.isBest);
  const dot = { color: colour("dot"), size: others.length > 300 ? 5 : 7 };
  const traces = [
    trace("Others", others.filter((p) => p.meetsSlo), xOf, y, { marker: dot }),
    trace("Over the SLO", others.filter((p) => !p.meetsSlo), xOf, y, { marker: { ...dot, symbol: "circle-open" } }),
    trace("Front", those((p) => p.onFront).sort((a, b) => xOf(a) - xOf(b)), xOf, y, joined("front", 10)),
    trace("Baseline", those((point) => point.isBaseline), xOf, y, joined("baseline")),
    trace("Best", best, xOf, y, {
      marker: { color: colour("good"), size: 16, symbol: "star" },
      error_x: errorBar(best, x),
      error_y: errorBar(best, y),
    }),
    trace("Chosen", [chosen], xOf, y, {
      marker: { color: colour("ink"), size: 24, symbol: "circle-open" },
      showlegend: false,
    }),
    ...limitLine(x, "x", data.points.map((point) => point.metrics[y])),
    ...limitLine(y, "y", data.points.map(xOf)),
  ];
  return draw("front-chart", traces, data.labels[x], data.labels[y]);
}

function drawCurves(id, metric) {
  const trialOf = (test) => data.points.find(test)?.trial;
  const [baseline, best] = [trialOf((point) => point.isBaseline), trialOf((point) => point.isBest)];
  const onFront = data.points.filter((point) => point.onFront).map((point) => point.trial);
  const shown = [...new Set([baseline, best, chosen.trial, ...onFront])].filter((n) => n !== undefined);
  let hasOthers = false;
  const traces = shown.slice(0, MOST_CURVES).map((number) => {
    const points = data.points.filter((point) => point.trial === number);
    const curve = (name, style) => trace(name, points, (point) => point.amount, metric, style);
    if (number === baseline) return curve("Baseline", joined("baseline"));
    if (number === best) return curve("Best", joined("good"));
    if (number === chosen.trial) return curve(`Trial ${number}`, joined("ink"));
    const style = { ...joined("front", 4), opacity: 0.5, legendgroup: "front", showlegend: !hasOthers };
    hasOthers = true;
    return curve("On the front", style);
  });
  const limit = limitLine(metric, "y", traces.flatMap((each) => each.x));
  return draw(id, [...limit, ...traces.reverse()], data.loadLabel, data.labels[metric]);
}

function drawProgress() {
  const { trials, metric } = data.progress;
  const longest = trials.at(-1)?.seconds ?? 0;
  const [unit, seconds] = longest > 7200 ? ["Hours", 3600] : longest > 120 ? ["Minutes", 60] : ["Seconds", 1];
  const dots = (name, rows, yOf, style) => ({
    name,
    mode: "markers",
    x: rows.map((row) => row.seconds / seconds),
    y: rows.map(yOf),
    text: rows.map((row) => `Trial ${row.trial}: ${row.value === null ? asText(row.ending) : figure(row.value)}`),
    hoverinfo: "text",
    ...style,
  });
  const traces = [
    dots("Best so far", trials.filter((row) => row.best !== null), (row) => row.best, {
      mode: "lines", line: { color: colour("good"), shape: "hv" }, hoverinfo: "skip",
    }),
    dots("Trial", trials.filter((row) => row.value !== null), (row) => row.value, { marker: { color: colour("front") } }),
    dots("Failed, or over the SLO", trials.filter((row) => row.value === null), () => 0.04, {
      marker: { color: colour("bad"), symbol: "x" }, yaxis: "y2",
    }),
  ];
  const strip = { yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true } };
  return draw("progress-chart", traces, unit, data.labels[metric], strip);
}

function showChosen() {
  const list = byId("chosen-point");
  const listed = data.points.filter((point) => point.onFront || point.isBaseline || point === chosen);
  const role = (p) => (p.isBest ? " (best)" : p.isBaseline ? " (baseline)" : p.onFront ? "" : " (not on the front)");
  list.replaceChildren(...listed.map((p) => new Option(nameOf(p) + role(p), p.index, false, p === chosen)));
  const figures = Object.entries(chosen.metrics).map(([name, value]) => `${data.labels[name]}: ${figure(value)}`);
  const basis = chosen.launches > 1 ? `means of ${chosen.launches} launches` : "measured once";
  byId("chosen-figures").textContent = [...figures, basis + (chosen.meetsSlo ? "" : ", over the SLO")].join(" · ");
  byId("chosen-changes").textContent = data.configs[chosen.trial].changes;
  byId("chosen-command").textContent = data.configs[chosen.trial].command;
  byId("chosen-export").textContent = `tuner export result.json --trial ${chosen.trial} --load ${chosen.amount}`;
  byId("chosen-export").closest("details").style.display = chosen.meetsSlo ? "" : "none";
}

async function drawAll() {
  const [x, y] = [byId("axis-x").value, byId("axis-y").value];
  showChosen();
  await Promise.all([drawFront(x, y), drawCurves("curve-y", y), drawCurves("curve-x", x), drawProgress()]);
  document.body.dataset.drawn = "true";
}

function choose(index) {
  chosen = data.points[index] ?? chosen;
  setTimeout(drawAll); // not from inside Plotly's own handler
}

data.points.forEach((point, index) => (point.index = index));
drawAll().then(() => byId("front-chart").on("plotly_click", (event) => choose(event.points[0].customdata)));
byId("chosen-point").addEventListener("change", (event) => choose(event.target.value));
for (const source of [byId("axis-x"), byId("axis-y"), matchMedia("(prefers-color-scheme: dark)")]) {
  source.addEventListener("change", drawAll);
}
