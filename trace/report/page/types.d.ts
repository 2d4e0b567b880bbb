// What data.c writes into the page, and what scene.js works out from it.

interface PageData {
  title: string;
  /** In the order of each moment's `bytes`. */
  categories: string[];
  scenes: Scene[];
}

/** One trace: its totals, and the step in which its peak falls. */
interface Scene {
  /** A policy's name or "budget", where a model's scenes are compared. */
  label?: string;
  note: string;
  /** False if the log has gaps, so that its peak is only that of what could be paired. */
  complete: boolean;
  peak: number;
  step: number;
  allocations: number;
  frees: number;
  liveAtEnd: number;
  unpairedAllocations: number;
  unfinishedRuns: number;
  cutLine: number;
  refused?: { name: string; bytes: number };
  /** Whether a limit left out some of the step's moments or tensors. */
  partial: boolean;
  plan?: Plan;
  layers: Layer[];
  moments: Moment[];
  tensors: Tensor[];
  /** The last step, mean loss and largest resident size of each stretch of steps. */
  history: [number, number | null, number][];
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
  /** The `length` moments from here on ran `times` times, on further rows each time. */
  repeat?: { length: number; times: number };
}

interface Tensor {
  name: string;
  shape: number[];
  dtype: string;
  bytes: number;
  category: string;
  device: string;
  session?: number;
  offset: number;
  why: string;
  /** Moments, both included; absent if before or after the step. */
  born?: number;
  died?: number;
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
  writes: Use[];
}

interface Study extends Scene {
  lives: Life[];
  totals: number[];
  peakMoment: number;
}

/** A drawn figure follows the player by being told each moment. */
type Follower = (moment: number) => void;

type Child = Node | string | false | undefined;
type Attributes = Record<string, string | number | undefined>;
