// What data.c writes into the page, and what scene.js works out from it.

interface PageData {
  title: string;
  /** In the order of each moment's `bytes`. */
  categories: string[];
  scenes: Scene[];
}

/** One trace: its totals, and the step in which its peak falls. */
interface Scene {
  /** What sets it apart, where a model's scenes are compared. `label` is a policy or "budget". */
  variant?: { label: string; precision: string; optimizer: string; fits: boolean; opens: boolean };
  /** The memory that it shows, where the trace has several: "cuda:0" or "cpu". */
  device?: string;
  budgetGiven: boolean;
  /** The limit on a device's pool, the smallest budget that works, and unusable reserve; or 0. */
  pool: number;
  smallestBudget: number;
  fragmented: number;
  reserved: number;
  program?: Program;
  evaluation?: Evaluation;
  alerts: string[];
  notes: string[];
  /** False for a log that does not mark its steps, and is drawn whole. */
  oneStep: boolean;
  /** False if the log has gaps, so that its peak is only that of what could be paired. */
  complete: boolean;
  peak: number;
  peakStep: number;
  allocations: number;
  frees: number;
  liveAtEnd: number;
  unpairedAllocations: number;
  largestUnpaired?: { name: string; bytes: number };
  unfinishedRuns: number;
  cutLine: number;
  refused?: { name: string; bytes: number; source?: string };
  usedAtRefusal: number;
  /** Whether a limit left out some of the step's moments or tensors. */
  partial: boolean;
  plan?: Plan;
  /** What was live after the first whole step and after the last. */
  growth: { grows: boolean; steps: number; first: Point; last: Point };
  loss: Point[];
  resident: Point[];
  live: Point[];
  scores: [string, Point[]][];
  /** A string is the same JSON, deflated and in base 64. */
  step: Step | string;
}

/** The peak of a program that another framework ran. Each list is largest first. */
interface Program {
  /** At each depth. */
  modules: Group[][];
  lines: Record<string, number>;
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

interface Step {
  layers: Layer[];
  moments: Moment[];
  tensors: Tensor[];
}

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

interface Use {
  moment: number;
  name: string;
  why?: string;
}

/** A tensor with all that the step does to it. */
interface Life extends Tensor {
  index: number;
  first: number;
  last: number;
  reads: Use[];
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

interface Study extends Scene, Step {
  lives: Life[];
  values: Value[];
  /** How many rounds each moment stands for. */
  times: number[];
  totals: number[];
  peakMoment: number;
}

/** A drawn figure follows the player by being told each moment. */
type Follower = (moment: number) => void;

type Child = Node | string | false | undefined;
type Attributes = Record<string, string | number | undefined>;
