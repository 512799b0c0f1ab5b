// Draws each data-plot element with uPlot, in the style sheet's colours.
"use strict";

const locale = document.documentElement.lang;
const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const day = new Intl.DateTimeFormat(locale, { month: "short", day: "numeric", timeZone: "UTC" });
const WHOLE_STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500];
const DAY_STEPS = [1, 2, 7, 14, 30].map((days) => days * 86400);

const STYLES = {
  area: { stroke: colour("accent"), fill: colour("accent-wash"), width: 2, points: { show: false } },
  reference: { stroke: colour("muted"), width: 1.5, dash: [5, 4], points: { show: false } },
  bars: { fill: colour("chapters"), width: 0, paths: uPlot.paths.bars({ size: [0.7, 28] }), points: { show: false } },
  marks: { stroke: colour("mark"), fill: colour("mark"), paths: () => null, points: { show: true, size: 8, fill: colour("mark") } },
};

function formatter(unit) {
  if (unit === "tokens") return new Intl.NumberFormat(locale).format;
  if (unit === "share") return new Intl.NumberFormat(locale, { style: "percent" }).format;
  const money = { style: "currency", currency: unit, currencyDisplay: "narrowSymbol" };
  const cents = new Intl.NumberFormat(locale, money);
  const tiny = new Intl.NumberFormat(locale, { ...money, maximumSignificantDigits: 2 });
  return (amount) => (amount < 0.1 ? tiny : cents).format(amount);
}

function draw(element) {
  const { x, xLabel, series, unit, dates, height } = JSON.parse(element.dataset.plot);
  const showY = formatter(unit);
  const showX = dates ? (seconds) => day.format(seconds * 1000) : String;
  const half = dates ? 43200 : 0.5;
  const axis = { stroke: colour("muted"), font: "12px system-ui, sans-serif", ticks: { show: false } };
  const orBlank = (show) => (_, value) => (value == null ? "" : show(value));
  const options = {
    width: element.clientWidth,
    height,
    padding: [10, dates ? 24 : 10, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: {
      x: { time: false, range: [x[0] - half, x.at(-1) + half] },
      y: { range: (_, low, high) => [0, unit === "share" ? 1 : high * 1.08 || 1] },
    },
    axes: [
      { ...axis, size: 28, grid: { show: false }, incrs: dates ? DAY_STEPS : WHOLE_STEPS, space: dates ? 64 : 40, values: (_, ticks) => ticks.map(showX) },
      {
        ...axis,
        grid: { stroke: colour("line"), width: 1 },
        values: (_, ticks) => ticks.map((tick) => showY(tick)),
        size: (_, labels) => 14 + 7 * Math.max(...(labels ?? [""]).map((label) => label.length)),
      },
    ],
    series: [
      { label: xLabel, value: orBlank(showX) },
      ...series.map(({ label, style }) => ({ label, value: orBlank(style === "marks" ? () => "✓" : showY), ...STYLES[style] })),
    ],
  };
  const plot = new uPlot(options, [x, ...series.map(({ values }) => values)], element);
  new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height })).observe(element.parentElement);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
}

document.querySelectorAll("[data-plot]").forEach(draw);
