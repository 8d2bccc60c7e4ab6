// The shape of /state.json, which view.rs writes.

export interface State {
  title: string;
  /** What the job's front end calls a source, and its way to turn each of the others on. */
  words: { source: string; see_dropped: string; checkpoints: string };
  status: "running" | "waiting" | "ended" | "failed";
  elapsed_ms: number;
  elapsed: string;
  workers: number;
  failure: string | null;
  wait: string | null;
  warnings: string[];
  read: number;
  late: number;
  written: number;
  /** Each table's count of each verdict. */
  tables: Record<string, Record<string, number>>;
  watermark: string | null;
  nodes: JobNode[];
  partitions: Partition[];
  partition_count: number;
  plot: Plot | null;
  checkpoints: { id: number; age: string; took: string; bytes: number; written_bytes: number }[];
  dropped: { reason: string; from: string; watermark: string; record: string }[];
}

export interface JobNode {
  name: string;
  role: "source" | "watermarks" | "transform" | "operator" | "sink";
  inputs: number[];
  rows: number;
  busy_ms: number;
  is_stuck: boolean;
  is_backpressured: boolean;
  watermark: string | null;
  state_bytes: number;
  state_disk_bytes: number;
  held_rows: number;
  late: number;
  pending: { window: string | null; needs: string; results: number } | null;
}

export interface Partition {
  id: string;
  table: string;
  name: string;
  state: string;
  records: number;
  backlog: string | null;
  watermark: string;
  holds_time: boolean;
}

export type Point = [
  time: number,
  watermarkAfter: number | null,
  verdict: "on-time" | "behind" | "late" | "suspect",
];

export interface Plot {
  id: string;
  partition: string;
  /** How many records came before the first point. */
  start: number;
  points: Point[];
  bounds: number[];
}
