// Draws each Plot of plot.py with uPlot. Hovering gives the values, dragging zooms, and a double click zooms out.
"use strict";

const FONT = "12px system-ui, sans-serif";
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;
const exact = (value) =>
  value.toLocaleString("en", value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

// A canvas knows nothing of classes, so it asks the page's styles.
const looks = new Map();
function look(style) {
  if (!looks.has(style)) {
    const probe = document.body.appendChild(Object.assign(document.createElement("i"), { className: style }));
    const { color, opacity } = getComputedStyle(probe);
    looks.set(style, color.replace("rgb(", "rgba(").replace(")", `, ${opacity})`));
    probe.remove();
  }
  return looks.get(style);
}

function axis(scale, more) {
  const options = { font: FONT, stroke: () => look("quiet"), grid: { show: false }, ticks: { show: false }, ...more };
  options.values = (_, ticks) => ticks.map((tick) => short(tick) + (scale.unit === "x" ? "x" : ""));
  if (scale.whole) options.incrs = [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power));
  if (scale.log) {
    const [first, last] = [scale.low, scale.high].map((end) => Math.round(Math.log10(end)));
    options.splits = () => Array.from({ length: last - first + 1 }, (_, step) => 10 ** (first + step));
    options.filter = (_, ticks) => ticks;
  }
  return options;
}

function series({ kind, style, xs, ys }, allXs) {
  const colour = () => look(style);
  if (kind === "backdrop") return { scale: "right", stroke: colour, fill: colour, width: 1, points: { show: false } };
  if (kind === "dots") return { stroke: colour, paths: () => null, points: { show: true, size: 9, fill: colour } };
  // A point with no neighbour is drawn as a dot, since a line through it would have no length.
  const alone = xs.filter((_, at) => ys[at] !== null && ys[at - 1] == null && ys[at + 1] == null);
  const filter = () => alone.map((x) => allXs.indexOf(x));
  return { stroke: colour, width: 1.6, points: { show: false, size: 4, fill: colour, filter } };
}

function drawBoxes(chart, plot) {
  const { ctx, bbox } = chart;
  const [x, y] = ["x", "y"].map((scale) => (value) => chart.valToPos(value, scale, true));
  ctx.save();
  ctx.font = FONT.replace("12", 12 * devicePixelRatio);
  Object.assign(ctx, { textAlign: "center", textBaseline: "bottom", fillStyle: look("quiet") });
  for (const { xs, wordings } of plot.headings) {
    const [left, right] = [Math.max(x(xs[0]), bbox.left), Math.min(x(xs[1]), bbox.left + bbox.width)];
    const fits = wordings.find((wording) => ctx.measureText(`${wording} `).width <= right - left);
    if (fits) ctx.fillText(fits, (left + right) / 2, bbox.top - 3 * devicePixelRatio);
  }
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  for (const { xs, ys, style } of plot.boxes) {
    const [[left, right], [bottom, top]] = [xs.map(x), ys ? ys.map(y) : [bbox.top + bbox.height, bbox.top]];
    Object.assign(ctx, { fillStyle: look(style), strokeStyle: look(style), lineWidth: 1.6 * devicePixelRatio });
    if (/dashed|solid/.test(style)) {
      ctx.setLineDash(style.includes("dashed") ? [5 * devicePixelRatio, 4 * devicePixelRatio] : []);
      ctx.stroke(new Path2D(`M ${left} ${bottom} L ${right} ${top}`));
    } else ctx.fillRect(left, top, Math.max(right - left, 2 * devicePixelRatio), bottom - top);
  }
  ctx.restore();
}

function showValues(chart, plot, tip) {
  const at = chart.cursor.idxs?.[0];
  tip.hidden = at == null || chart.cursor.left < 0;
  if (tip.hidden) return;
  const x = chart.data[0][at];
  const row = (text, className = "") => Object.assign(document.createElement("div"), { textContent: text, className });
  const [from, to] = [-3, 3].map((slack) => chart.posToVal(chart.cursor.left + slack, "x"));
  const under = ({ xs }) => xs[0] <= to && from <= xs[1];
  const where = plot.x.unit ? exact(x) + plot.x.unit : `${plot.x_name}: ${exact(x)}`;
  const heading = plot.headings.find(({ xs }) => xs[0] <= x && x <= xs[1]);
  tip.replaceChildren(row(heading ? `${where}, ${heading.wordings[0]}` : where, "quiet"));
  plot.series.forEach(({ kind, label, style }, number) => {
    const value = chart.data[number + 1][at];
    if (value == null) return;
    tip.append(kind === "backdrop" ? row(`${label}: ${exact(value)}`) : row(`${label}: ${exact(value)}${plot.y.unit}`, style));
  });
  tip.append(...plot.boxes.filter((box) => box.tip && under(box)).map((box) => row(box.tip)));
  tip.classList.toggle("left", chart.cursor.left > chart.over.clientWidth / 2);
}

function draw(element, width) {
  const plot = dataIn(element);
  const data = uPlot.join([[[plot.x.low, plot.x.high]], ...plot.series.map(({ xs, ys }) => [xs, ys])]);
  const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true });
  const measured = (at) => plot.series.some(({ kind }, n) => kind !== "backdrop" && data[n + 1][at] != null);
  const stops = [...data[0].keys()].filter(measured);
  const nearest = (x) => (best, at) => (Math.abs(data[0][at] - x) < Math.abs(data[0][best] - x) ? at : best);
  const fixed = (scale) => ({ range: [scale.low, scale.high], distr: scale.log ? 3 : 1 });
  const options = {
    width,
    height: 230,
    padding: [20, plot.right ? 0 : 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, dataIdx: (_, __, ___, x) => stops.reduce(nearest(x), stops[0]) },
    scales: { x: { time: false }, y: fixed(plot.y), ...(plot.right && { right: fixed(plot.right) }) },
    series: [{}, ...plot.series.map((each) => series(each, data[0]))],
    axes: [
      axis(plot.x, { label: plot.x_name, labelFont: FONT, labelSize: 18, size: 26 }),
      axis(plot.y, { size: 48, grid: { stroke: () => look("grid"), width: 1 } }),
      ...(plot.right ? [axis(plot.right, { scale: "right", side: 1, size: 44 })] : []),
    ],
    hooks: { drawAxes: [(chart) => drawBoxes(chart, plot)], setCursor: [(chart) => showValues(chart, plot, tip)] },
  };
  const chart = new uPlot(options, data, element);
  chart.over.append(tip);
  return chart;
}

for (const element of document.querySelectorAll(".chart")) {
  onWidth(element, (width) => {
    if (element.chart) element.chart.setSize({ width, height: element.chart.height });
    else element.chart = draw(element, width);
  });
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  looks.clear();
  for (const element of document.querySelectorAll(".chart")) element.chart?.redraw(false);
});
