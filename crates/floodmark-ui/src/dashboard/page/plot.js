// One partition's records in the order they arrived, against their event time.

/** @import { Plot, Point } from "./state.js" */
import { byId, count, html, put, svg } from "./show.js";

const SHOWN_RECORDS = 300;
const FEWEST_SLOTS = 12;
const MOST_BOUNDS = 60;
const HEIGHT = 300;
const MARGIN = { left: 84, right: 12, top: 10, bottom: 26 };
const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
const TIME_STEPS = [
  ...[1, 5, 20, 100, 500],
  ...[1, 2, 5, 10, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
];

export const rewind = /** @type {HTMLInputElement} */ (byId("rewind"));

/** @param {number} time */
const isoTime = (time) => new Date(time).toJSON()?.replace("T", " ").slice(0, -1) ?? String(time);

/**
 * Round values between two others, at one of `steps` or else at a multiple of `unit`.
 * @type {(low: number, high: number, steps: number[], unit: number) => { step: number, values: number[] }}
 */
function ticks(low, high, steps, unit) {
  const least = (high - low) / 7;
  const step = steps.find((size) => size >= least) ?? Math.ceil(least / unit) * unit;
  const first = Math.ceil(low / step);
  return {
    step,
    values: Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step),
  };
}

/** @type {(time: number, step: number) => string} */
function timeLabel(time, step) {
  const text = isoTime(time);
  if (step >= DAY) return text.slice(0, -13);
  if (step >= MINUTE) return text.slice(-18, -7);
  return step >= SECOND ? text.slice(-12, -4) : text.slice(-12);
}

/**
 * A suspect record is pinned to the edge, so that it does not flatten all the others.
 * @param {Point[]} points
 */
function timeRange(points) {
  const trusted = points.filter(([, , verdict]) => verdict !== "suspect");
  const times = (trusted.length ? trusted : points).flatMap(([time, watermark]) => [time, watermark ?? time]);
  const [low, high] = [Math.min(...times), Math.max(...times)];
  const padding = (high - low) * 0.04 || SECOND;
  return [low - padding, high + padding];
}

/** @param {Plot | null} plot */
export function drawPlot(plot) {
  put("plotted", plot?.partition);
  if (!plot?.points.length)
    return put("plot", html("p", { class: "quiet" }, "No record with an event time yet."));
  const hidden = Math.max(plot.points.length - SHOWN_RECORDS, 0);
  rewind.hidden = hidden === 0;
  const skipped = Math.round(hidden * rewind.valueAsNumber);
  const points = plot.points.slice(skipped, skipped + SHOWN_RECORDS);
  const [first, slots] = [plot.start + skipped + 1, Math.max(points.length, FEWEST_SLOTS)];

  const width = byId("plot").clientWidth;
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const [low, high] = timeRange(points);
  /** @param {number} index */
  const x = (index) => +(MARGIN.left + ((right - MARGIN.left) * (index + 0.5)) / slots).toFixed(1);
  /** @param {number} time */
  const y = (time) =>
    +(bottom - (bottom - MARGIN.top) * Math.min(Math.max((time - low) / (high - low), 0), 1)).toFixed(1);
  /** @type {(time: number, kind: string) => Element} */
  const across = (time, kind) => svg("path", { class: kind, d: `M${MARGIN.left} ${y(time)}H${right}` });

  const times = ticks(low, high, TIME_STEPS, DAY);
  const bounds = plot.bounds.filter((time) => low < time && time < high);
  const showsBounds = bounds.length > 0 && bounds.length <= MOST_BOUNDS;
  const axes = [
    showsBounds
      ? bounds.map((time) => across(time, "bound"))
      : times.values.map((time) => across(time, "rule")),
    times.values.map((time) =>
      svg("text", { x: MARGIN.left - 8, y: y(time) + 4, "text-anchor": "end" }, timeLabel(time, times.step)),
    ),
    ticks(first, first + slots - 1, [1, 2, 5, 10, 20, 50], 50).values.map((number) =>
      svg("text", { x: x(number - first), y: HEIGHT - 6, "text-anchor": "middle" }, count(number)),
    ),
    svg("text", { x: 0, y: HEIGHT - 6 }, "record"),
  ];

  const start = points.findIndex(([, watermark]) => watermark !== null);
  const steps = points.map(([, watermark], index) => {
    if (watermark === null) return "";
    return index === start ? `M${x(index)} ${y(watermark)}` : `H${x(index)}V${y(watermark)}`;
  });
  const line = start >= 0 && `${steps.join("")}H${right}`;
  const watermark = line && [
    svg("path", { class: "area", d: `${line}V${bottom}H${x(start)}Z` }),
    svg("path", { class: "watermark", d: line }),
  ];
  const radius = points.length > 60 ? 2 : 4;
  const dots = points.map(([time, , verdict], index) =>
    svg(
      "circle",
      { class: verdict, cx: x(index), cy: y(time), r: radius + (verdict === "on-time" ? 0 : 1) },
      svg("title", {}, `record ${count(first + index)}: ${isoTime(time)}`),
    ),
  );
  const attributes = {
    viewBox: `0 0 ${width} ${HEIGHT}`,
    role: "img",
    "aria-label": "Event time against arrival",
  };
  put("plot", svg("svg", attributes, ...axes, watermark, dots));
}
