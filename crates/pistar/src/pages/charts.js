"use strict";

const COLOURS = ["#3b74e8", "#e07b1a", "#1f9d6b", "#c2409b", "#7d5fd3", "#b5a100", "#d64545", "#2aa5b8"];
const colourOf = (index) => COLOURS[index % COLOURS.length];
const styled = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

function figure(value) {
  if (typeof value !== "number") return "–";
  const size = Math.abs(value);
  return size >= 1000 ? value.toFixed(0) : size < 1e-3 && size > 0 ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

// Points are {x, y}, and may have a `step`.
function line(label, points, colour, style = {}) {
  return { label, data: points, showLine: true, borderColor: colour, backgroundColor: colour, borderWidth: 1.75, borderJoinStyle: "round", pointRadius: points.length > 1 ? 0 : 3, ...style };
}

function chart(title, lines, { x = "step", y, tall = false, caption, plain = false } = {}) {
  const canvas = element("canvas");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", title);
  // A KL a little below zero is noise, and shouldn't open a whole interval of the axis.
  const noise = 0.02 * Math.max(...lines.flatMap(({ data }) => data.map((point) => point.x)));
  const drawn = (point) => (point.x < 0 && point.x > -noise ? { ...point, x: 0 } : point);
  const datasets = lines.map((line) => ({ ...line, data: line.data.map(drawn) }));
  const axis = (name, ticks) => ({
    type: "linear",
    title: { display: Boolean(name), text: name, color: styled("--faint") },
    ticks: { color: styled("--faint"), maxTicksLimit: 6, callback: figure, ...ticks },
    grid: { color: styled("--line") },
  });
  const describe = ({ raw, dataset }) => `${dataset.label}: ${figure(raw.y)} at ${x === "step" ? `step ${raw.x}` : `KL ${figure(raw.x)}`}` + ("step" in raw ? `, step ${raw.step}` : "");
  const options = {
    animation: false,
    maintainAspectRatio: false,
    clip: 12,
    interaction: { mode: "nearest", intersect: false },
    scales: { x: axis(x, x === "step" ? { precision: 0 } : {}), y: axis(y) },
    plugins: {
      legend: { display: lines.length > 1 && !plain, position: "bottom", labels: { color: styled("--ink"), usePointStyle: true, boxWidth: 8, boxHeight: 8, filter: (item) => item.text } },
      tooltip: { callbacks: { label: describe } },
    },
  };
  // A chart takes its size from the page, so it waits until it is on it.
  queueMicrotask(() => new Chart(canvas, { type: "scatter", data: { datasets }, options }));
  return element("div.card", element("h3", title), element(tall ? "div.plot.tall" : "div.plot", canvas), caption && element("p.faint", caption));
}
