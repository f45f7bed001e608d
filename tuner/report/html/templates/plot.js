"use strict";

// What every page with a chart needs.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const figure = (n) => (Math.abs(n) >= 100 ? Math.round(n).toLocaleString("en") : `${+n.toPrecision(3)}`);
// Plotly reads tags in its labels.
const asText = (text) => text.replace(/[&<>]/g, (c) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[c]);
const OPTIONS = { responsive: true, displayModeBar: false, showTips: false };

function axis(title, values) {
  const [low, high] = values.reduce(([l, h], v) => [Math.min(l, v ?? l), Math.max(h, v ?? h)], [Infinity, 0]);
  const isLog = low > 0 && high / low > 30;
  return {
    title: { text: asText(title), standoff: 8 },
    type: isLog ? "log" : "linear",
    dtick: isLog ? (high / low > 300 || innerWidth < 600 ? 1 : "D2") : undefined,
    minorloglabels: "complete",
    rangemode: "tozero",
    gridcolor: colour("line"),
    zerolinecolor: colour("line"),
    automargin: true,
    // On a phone, dragging must scroll the page.
    fixedrange: matchMedia("(pointer: coarse)").matches,
  };
}

function draw(id, traces, xTitle, yTitle, more = {}) {
  const plotted = traces.filter((trace) => trace.x.length);
  const values = (along) => plotted.filter((trace) => !trace.yaxis || along === "x").flatMap((t) => t[along]);
  const layout = {
    xaxis: axis(xTitle, values("x")),
    yaxis: axis(yTitle, values("y")),
    margin: { l: 10, r: 10, t: 10, b: 10 },
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    showlegend: true,
    hovermode: "closest",
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: colour("ink"), family: "system-ui, sans-serif" },
    uirevision: xTitle + yTitle,
    ...more,
  };
  return Plotly.react(id, plotted, layout, OPTIONS);
}
