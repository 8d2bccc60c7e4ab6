// Polls the job's state and fills in the page.

/** @import { JobNode, Partition, State } from "./state.js" */
import { drawGraph } from "./graph.js";
import { drawPlot, rewind } from "./plot.js";
import { byId, bytes, count, html, plural, put, rate, table } from "./show.js";

const REFRESH_MS = 1000;
const VERDICTS = {
  read: "read",
  on_time: "on time",
  late_accepted: "late, accepted",
  partly_late: "partly late",
  late_diverted: "late, to a side output",
  late: "dropped as late",
  malformed: "malformed",
  no_timestamp: "no event time",
  suspect: "suspect",
  pending: "pending",
};

/** @type {State} */
let state;
/**
 * The state that rates are measured from. Without one they are averages over the whole job.
 * @type {State | undefined}
 */
let earlier;
let chosenPartition = "";

const hasEnded = () => state.status === "ended" || state.status === "failed";

/** @param {(of: State) => number} measure */
function perSecond(measure) {
  const base = hasEnded() ? undefined : earlier;
  const seconds = (state.elapsed_ms - (base?.elapsed_ms ?? 0)) / 1000;
  return Math.max(measure(state) - (base ? measure(base) : 0), 0) / Math.max(seconds, 0.001);
}

/** @param {string} status */
function setStatus(status) {
  put("status", status);
  byId("status").className = `badge ${status}`;
}

function drawTiles() {
  /** @type {(label: string, value: string, detail: string, tone?: string) => Element} */
  const tile = (label, value, detail, tone = "") =>
    html(
      "section",
      {},
      html("small", {}, label),
      html("strong", { class: tone }, value),
      html("span", {}, detail),
    );
  const lateShare = (100 * state.late) / Math.max(state.read, 1);
  const holder = state.partitions.find((partition) => partition.holds_time);
  const unheld = hasEnded() ? "the last before the end" : "held by no partition";
  put(
    "tiles",
    tile("Read", count(state.read), rate(perSecond((of) => of.read))),
    tile(
      "Dropped as late",
      count(state.late),
      `${+lateShare.toPrecision(2)}% of all records`,
      state.late ? "late" : "",
    ),
    tile("Written", count(state.written), rate(perSecond((of) => of.written))),
    tile("Watermark", state.watermark ?? "none", holder ? `held by ${holder.name}` : unheld),
  );
}

function drawPartitions() {
  const shown = state.partitions.length;
  put(
    "partition-count",
    shown < state.partition_count ? `the ${shown} slowest of ${count(state.partition_count)}` : "",
  );
  /** @param {Partition} partition */
  const row = (partition) =>
    html(
      "button",
      {
        value: partition.id,
        "aria-pressed": partition.id === state.plot?.id,
        title: `${partition.table}: ${partition.name}`,
      },
      html("strong", {}, partition.name.split("/").pop()),
      html(
        "span",
        {},
        partition.holds_time && html("em", { class: "badge waiting" }, "holds time"),
        partition.state.replace("-", " "),
      ),
      html("span", {}, partition.watermark === "none" ? "no watermark" : partition.watermark),
      html(
        "span",
        {},
        plural(partition.records, "record"),
        !!partition.backlog && `, backlog ${partition.backlog}`,
      ),
    );
  put("partitions", shown ? state.partitions.map(row) : html("p", { class: "quiet" }, "None found yet."));
}

function drawLists() {
  const pending = state.nodes.flatMap(({ name, pending }) =>
    pending ? [[name, pending.window ?? "none", pending.needs, count(pending.results)]] : [],
  );
  put(
    "pending",
    table(
      ["operator", "next window", "needs watermark", "results waiting"],
      3,
      pending,
      "Nothing waits for the watermark.",
    ),
  );
  const checkpoints = state.checkpoints.map((each) => [
    each.id,
    each.age,
    each.took,
    bytes(each.bytes),
    bytes(each.written_bytes),
  ]);
  const noCheckpoints = `None. To keep them, ${state.words.checkpoints}.`;
  put("checkpoints", table(["number", "age", "took", "size", "new"], 1, checkpoints, noCheckpoints));
  const isCounted = (/** @type {string} */ key) => Object.values(state.tables).some((of) => key in of);
  const verdicts = Object.entries(VERDICTS).filter(([key]) => isCounted(key));
  const tables = Object.entries(state.tables).map(([name, totals]) => [
    name,
    ...verdicts.map(([key]) => count(totals[key] ?? 0)),
  ]);
  const titles = [state.words.source, ...verdicts.map(([, title]) => title)];
  put("tables", table(titles, 1, tables, "This job reads none."));
  const dropped = state.dropped.map((each) => [
    each.reason,
    each.from,
    each.watermark,
    html("code", {}, each.record),
  ]);
  put("dropped-note", `a sample; to keep all, ${state.words.see_dropped}`);
  put("dropped", table(["reason", "from", "watermark", "record"], 4, dropped, "None."));
}

function draw() {
  if (!state) return;
  document.title = `${state.title} · floodmark`;
  put("title", state.title);
  put("elapsed", `${state.elapsed} · ${plural(state.workers, "worker")}`);
  /** @type {(text: string, kind: string) => Element} */
  const message = (text, kind) => html("p", { class: `message ${kind}` }, text);
  put(
    "messages",
    state.failure && message(`The job has failed.\n${state.failure}`, "failure"),
    state.wait && message(state.wait, "wait"),
    state.warnings.map((text) => message(text, "")),
  );
  drawTiles();
  /** @type {(node: JobNode, id: number) => { rows: number, busy: number }} */
  const pace = (_, id) => ({
    rows: perSecond((of) => of.nodes[id]?.rows ?? 0),
    busy: Math.min(perSecond((of) => of.nodes[id]?.busy_ms ?? 0) / 1000 / state.workers, 1),
  });
  drawGraph(state.nodes, state.nodes.map(pace));
  drawPlot(state.plot);
  drawPartitions();
  drawLists();
}

async function refresh() {
  const response = await fetch(`state.json?partition=${chosenPartition}`).catch(() => undefined);
  if (!response?.ok) return setStatus("disconnected");
  if (response.status === 204) return;
  /** @type {State} */
  const next = await response.json();
  if (next.elapsed_ms !== state?.elapsed_ms)
    earlier = next.elapsed_ms > state?.elapsed_ms ? state : undefined;
  state = next;
  setStatus(state.status);
  draw();
}

byId("partitions").addEventListener("click", ({ target }) => {
  if (target instanceof Element) chosenPartition = target.closest("button")?.value ?? chosenPartition;
  refresh();
});
rewind.addEventListener("input", () => drawPlot(state.plot));
addEventListener("resize", draw);
setInterval(() => document.hidden || refresh(), REFRESH_MS);
refresh();
