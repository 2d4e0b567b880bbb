// What page.c writes into the page, and what scene.js works out from it.

/** One trace, or one plan of a model. */
interface Scene {
  peak: number;
  plan?: Plan;
  /** What sets it apart, where a model's scenes are compared. `label` is a policy or "budget". */
  variant?: { label: string; precision: string; optimizer: string; fits: boolean; opens: boolean };
  /** The memory that it shows, where the trace has several: "cuda:0" or "cpu". */
  device?: string;
  budgetGiven: boolean;
  /** The limit on a device's pool, and the smallest budget that works; or 0. */
  pool: number;
  smallestBudget: number;
  /** A string is the same JSON, deflated and in base 64. */
  details: Details | string;
}

/** A scene's totals, its curves, and the step in which its peak falls. */
interface Details {
  summary: Summary;
  /** What `trace summary` prints before the peak, and why the run stopped. */
  headlines: string;
  failure?: string;
  largestUnpaired: { name: string; bytes: number } | null;
  /** False for a log that does not mark its steps, and is drawn whole. */
  oneStep: boolean;
  /** Whether a limit left out some of the step's moments or tensors. */
  partial: boolean;
  program?: Program;
  evaluation?: Evaluation;
  loss: Point[];
  resident: Point[];
  live: Point[];
  scores: [string, Point[]][];
  layers: Layer[];
  moments: Moment[];
  tensors: Tensor[];
}

/** The keys of `trace summary --json` that the page reads. */
interface Summary {
  /** For a log with gaps, the figures of what could be paired. */
  paired?: Summary;
  peak: { step: number } | null;
  peak_by_line: Record<string, number>;
  allocations: number;
  frees: number;
  live_at_end_bytes: number;
  reserved_bytes: number | null;
  cut_line: number | null;
  notes: string[];
  growth: { known: boolean; grows: boolean } & Record<`${End}_${"step" | "bytes"}`, number>;
}
type End = "first" | "last";

/** For PyTorch: the peak by module at each depth, largest first, and `trace advise --json`. */
interface Program {
  modules: Group[][];
  advice: {
    changes: { description: string; code: string; tensor_peak_bytes: number }[];
    notes: string[];
  } | null;
}

/** `times` counts the repeated blocks that a name such as "blocks.*.mlp" stands for. */
type Group = { name: string; bytes: number; times?: number };

interface Evaluation {
  classes: string[];
  confusion: number[][];
  /** Each point is a false and a true positive rate. */
  curves: { name: string; auc: number; points: [number, number][] }[];
}

/** The last step of a stretch of steps, and their mean or their most bytes. */
type Point = [number, number];

interface Plan {
  mode: string;
  policy: string;
  dryRun: boolean;
  batch: number;
  arena: number;
  overhead: number;
  budget: number;
  flops: number;
  recomputedFlops: number;
}

interface Layer {
  name: string;
  kind?: string;
  parameters: number;
  inputs: string[];
  shape: number[];
}

/** A tensor's index, the name that it has by then, and why it is needed. */
type Access = [number, string, string?];

/** An operation, with all that it allocated and before anything is freed. */
interface Moment {
  op: string;
  action?: string;
  phase: string;
  bytes: number[];
  fused?: string[];
  reads?: Access[];
  writes?: Access[];
  device?: string;
  rows?: number;
  /** Which band of each picture's lines, from 1, and of how many. */
  band?: [number, number];
  /** Of all the rounds that it stands for. */
  recomputedFlops?: number;
  /** The `length` moments from here on ran `times` times, on further rows or bands each time. */
  repeat?: { length: number; times: number };
}

interface Tensor {
  name: string;
  shape: number[];
  dtype: string;
  bytes: number;
  category: string;
  device: string;
  /** PyTorch's module, the user's line and the operator that made it. */
  layer?: string;
  source?: string;
  operator?: string;
  session?: number;
  offset: number;
  why: string;
  /** Moments, both included; absent if before or after the step. */
  born?: number;
  died?: number;
  /** The operation that frees it, if the trace names one. */
  freedIn?: string;
}

/** A tensor with all that the step does to it. */
interface Life extends Tensor {
  index: number;
  first: number;
  last: number;
  reads: { moment: number; name: string; why?: string }[];
  writes: { moment: number; value: Value }[];
  values: Value[];
}

/** What a tensor holds under one name. */
interface Value {
  index: number;
  name: string;
  /** Absent if it is fused away. */
  life?: Life;
  category: string;
  shape: number[];
  bytes: number;
  why: string;
  made?: number;
  first: number;
  last: number;
  inPlace?: boolean;
  /** The sentence that says who overwrites it, if anyone does. */
  overwritten?: string;
  recomputed: boolean;
  /** The arithmetic of making it again. */
  cost: number;
}

interface OpenScene extends Scene, Details {
  lives: Life[];
  values: Value[];
  /** How many rounds each moment stands for. */
  times: number[];
  totals: number[];
  peakMoment: number;
  /** The position of each layer. */
  rows: Map<string, number>;
}

type Scale = (value: number) => number;

/** The part of a drawing that lies between its axes. */
type Plot = Record<"left" | "right" | "top" | "bottom", number> & { x: Scale; y: Scale };

/** What is falsy is left out, and lists are flattened. */
type Child = Node | string | false | 0 | null | undefined | Child[];
type Attributes = Record<string, string | number | undefined>;
