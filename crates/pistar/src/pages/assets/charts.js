"use strict";

const COLOURS = ["#3b74e8", "#e07b1a", "#1f9d6b", "#c2409b", "#7d5fd3", "#b5a100", "#d64545", "#2aa5b8"];
const colourOf = (index) => COLOURS[index % COLOURS.length];
const styled = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

// Three significant digits and two decimals, or as many more as tell apart the values that it stands among.
function figure(value, among = []) {
  if (typeof value !== "number") return "–";
  const size = Math.abs(value);
  const others = among.filter((other) => typeof other === "number");
  const range = Math.max(value, ...others) - Math.min(value, ...others);
  const digits = range > 0 && size > 0 ? Math.min(Math.max(Math.floor(Math.log10(size)) - Math.floor(Math.log10(range)) + 2, 3), 12) : 3;
  const rounded = Number(value.toPrecision(Math.max(digits, size >= 10 ? Math.min(Math.floor(Math.log10(size)) + 3, 21) : 0)));
  return size < 1e-3 && size > 0 ? rounded.toExponential() : String(rounded);
}

// Points are {x, y}, and may have a `step`. A style's `smoothing` says in words what the points are means of.
function line(label, points, colour, style = {}) {
  return { label, data: points, showLine: true, borderColor: colour, backgroundColor: colour, borderWidth: 1.75, borderJoinStyle: "round", pointRadius: points.length > 1 ? 0 : 3, ...style };
}

function chart(title, lines, { x = "step", y, tall = false, caption, plain = false, onChoose } = {}) {
  const canvas = element("canvas");
  canvas.setAttribute("role", "img");
  if (onChoose) canvas.style.cursor = "pointer";
  canvas.setAttribute("aria-label", title);
  // A KL a little below zero is noise, and shouldn't open a whole interval of the axis.
  const noise = 0.02 * Math.max(...lines.flatMap(({ data }) => data.map((point) => point.x)));
  const drawn = (point) => (point.x < 0 && point.x > -noise ? { ...point, x: 0 } : point);
  const datasets = lines.map((line) => ({ ...line, data: line.data.map(drawn) }));
  const axis = (name, ticks) => ({
    type: "linear",
    title: { display: Boolean(name), text: name, color: styled("--faint") },
    ticks: { color: styled("--faint"), maxTicksLimit: 6, callback: (value, _, all) => figure(value, all.map((tick) => tick.value)), ...ticks },
    grid: { color: styled("--line") },
  });
  const describe = ({ raw, dataset }) => {
    const value = figure(raw.y, dataset.data.map((point) => point.y));
    const place = x === "step" ? `step ${raw.x}` : `KL ${figure(raw.x)}` + ("step" in raw ? `, step ${raw.step}` : "");
    return `${dataset.label && `${dataset.label}: `}${value} at ${place}` + (dataset.smoothing ? `, ${dataset.smoothing}` : "");
  };
  const options = {
    animation: false,
    maintainAspectRatio: false,
    clip: 12,
    interaction: { mode: "nearest", intersect: false },
    onClick: (event, [nearest], drawn) => {
      const step = x === "step" ? drawn.scales.x.getValueForPixel(event.x) : nearest?.element.$context.raw.step;
      if (step !== undefined && drawn.isPointInArea(event)) onChoose?.(step);
    },
    scales: { x: axis(x, x === "step" ? { precision: 0 } : {}), y: axis(y) },
    plugins: {
      legend: { display: lines.length > 1 && !plain, position: "bottom", labels: { color: styled("--ink"), usePointStyle: true, boxWidth: 8, boxHeight: 8, filter: (item) => item.text } },
      tooltip: { callbacks: { label: describe } },
    },
  };
  // A chart takes its size from the page, so it waits until it is on it.
  queueMicrotask(() => new Chart(canvas, { type: "scatter", data: { datasets }, options }));
  const plot = element(tall ? "div.plot.tall" : "div.plot", canvas);
  // Long labels take a line of the legend each.
  const letters = plain ? 0 : lines.reduce((sum, { label }) => sum + label.length, 0);
  plot.style.setProperty("--legend-lines", Math.min(lines.length, Math.floor(letters / 28)));
  return element("div.card", element("h3", title), plot, caption && element("p.faint", caption));
}
