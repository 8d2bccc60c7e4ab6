// The job's nodes in columns from source to sink, with a curve for each stream.

/** @import { JobNode } from "./state.js" */
import { byId, bytes, count, html, plural, put, rate, svg } from "./show.js";

/** @typedef {{ rows: number, busy: number }} Pace Rows per second, and the share of the workers' time. */

/** @type {(node: JobNode, id: number, pace: Pace) => Element} */
function box(node, id, pace) {
  const flow = `${plural(node.rows, "row")} · ${rate(pace.rows)}`;
  const busy = node.is_stuck ? 1 : pace.busy;
  const [gauge, share] = [html("progress", { value: busy.toFixed(2) }), `${Math.round(busy * 100)}% busy`];
  const attributes = {
    class: `node ${node.role}`,
    id: `node-${id}`,
    title: `${node.name}\n${flow} · ${share}`,
  };
  const name = html("strong", {}, node.name);
  if ((node.role === "transform" && node.state_bytes === 0) || node.role === "watermarks")
    return html("div", attributes, name, html("label", {}, gauge));

  const isOperator = node.role === "operator";
  const facts = [
    flow,
    node.watermark && `watermark ${node.watermark}`,
    (isOperator || node.state_bytes > 0) && `state ${bytes(node.state_bytes)} in memory`,
    node.state_disk_bytes > 0 && `${bytes(node.state_disk_bytes)} on disk`,
    node.held_rows > 0 && `${count(node.held_rows)} wait for slower partitions`,
  ];
  return html(
    "div",
    attributes,
    html("small", {}, node.role),
    name,
    facts.map((fact) => fact && html("span", {}, fact)),
    isOperator && node.late > 0 && html("span", { class: "late" }, `${count(node.late)} dropped as late`),
    node.is_backpressured && html("span", { class: "behind" }, "held back by backpressure"),
    html("label", {}, gauge, share),
  );
}

/** @type {(from: number, to: number) => Element} */
function curve(from, to) {
  const [source, target] = [byId(`node-${from}`), byId(`node-${to}`)];
  const [x1, x2] = [source.offsetLeft + source.offsetWidth, target.offsetLeft];
  const [y1, y2] = [source, target].map((element) => element.offsetTop + element.offsetHeight / 2);
  const bend = x1 + Math.min((x2 - x1) / 2, 30);
  return svg("path", { d: `M${x1} ${y1}C${bend} ${y1} ${bend} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4` });
}

/** @type {(nodes: JobNode[], paces: Pace[]) => void} */
export function drawGraph(nodes, paces) {
  const depths = /** @type {number[]} */ ([]);
  const columns = /** @type {Element[][]} */ ([]);
  nodes.forEach((node, id) => {
    depths[id] = Math.max(-1, ...node.inputs.map((input) => depths[input])) + 1;
    (columns[depths[id]] ??= []).push(box(node, id, paces[id]));
  });
  put(
    "graph",
    columns.map((boxes) => html("div", { class: "column" }, boxes)),
  );
  const curves = nodes.flatMap((node, id) => node.inputs.map((input) => curve(input, id)));
  byId("graph").append(svg("svg", { "aria-hidden": true }, curves));
}
