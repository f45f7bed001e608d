"use strict";

async function drawFronts() {
  const [x, y] = [byId("axis-x").value, byId("axis-y").value];
  const traces = data.fronts.map(({ label, points }) => {
    const shown = points.filter((p) => x in p.metrics && y in p.metrics).sort((a, b) => a.metrics[x] - b.metrics[x]);
    return {
      name: asText(label),
      mode: "lines+markers",
      x: shown.map((point) => point.metrics[x]),
      y: shown.map((point) => point.metrics[y]),
      marker: { size: shown.map((p) => (p.isBest ? 17 : 8)), symbol: shown.map((p) => (p.isBest ? "star" : "circle")), opacity: 1 },
      text: shown.map((point) => `<b>${asText(label)}</b><br>Trial ${point.trial} at ${asText(point.load)}`),
      hovertemplate: "%{text}<br>%{x:,.4~r}, %{y:,.4~r}<extra></extra>",
    };
  });
  await draw("front-chart", traces, data.labels[x], data.labels[y]);
  document.body.dataset.drawn = "true";
}

drawFronts();
for (const source of [byId("axis-x"), byId("axis-y"), matchMedia("(prefers-color-scheme: dark)")]) {
  source.addEventListener("change", drawFronts);
}
