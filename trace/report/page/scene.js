// The page's data, and what every figure needs to know of a scene.

/** @type {{title: string, categories: string[]}} the categories are in the order of `bytes` */
const DATA = JSON.parse(byId("data").textContent);

/** @type {Scene[]} */
const SCENES = [...document.querySelectorAll(".scene")].map((data) => JSON.parse(data.textContent));

/**
 * In stacking order: what stays is at the bottom, what comes and goes at the top.
 * @type {Record<string, string>}
 */
const CATEGORIES = {
  weight: "weights",
  optimizer: "optimizer state",
  weight_gradient: "weight gradients",
  input: "input",
  activation: "activations",
  gradient: "gradients",
  workspace: "workspace",
  unknown: "uncategorised",
};

/** @type {(packed: Scene) => Promise<Details>} */
async function unpack(packed) {
  if (typeof packed.details !== "string") return packed.details;
  const bytes = Uint8Array.from(atob(packed.details), (letter) => letter.charCodeAt(0));
  const text = new Response(bytes).body?.pipeThrough(new DecompressionStream("deflate"));
  return (packed.details = await new Response(text).json());
}

/** @type {(unpacked: Scene) => OpenScene} */
function analyse(unpacked) {
  const details = /** @type {Details} */ (unpacked.details);
  const { moments, tensors, layers } = details;
  /** @type {Life[]} */
  const lives = tensors.map((tensor, index) => {
    const [first, last] = [tensor.born ?? 0, tensor.died ?? moments.length - 1];
    return { ...tensor, index, first, last, reads: [], writes: [], values: [] };
  });
  const times = moments.map(() => 1);
  moments.forEach(({ reads = [], repeat }, moment) => {
    for (const [index, name, why] of reads) lives[index].reads.push({ moment, name, why });
    if (repeat) times.fill(repeat.times, moment, moment + repeat.length);
  });
  const totals = moments.map(({ bytes }) => sum(bytes, Number));
  const peakMoment = Math.max(totals.indexOf(unpacked.peak), 0);
  const rows = new Map(layers.map(({ name }, row) => [name, row]));
  const values = valuesOf(details, lives);
  return { ...unpacked, ...details, lives, values, times, totals, peakMoment, rows };
}

/** @type {(moment: Moment, category: string) => number} */
const bytesOf = (moment, category) => moment.bytes[DATA.categories.indexOf(category)];

/** @param {Moment[]} moments */
const categoriesIn = (moments) =>
  Object.keys(CATEGORIES).filter((category) => moments.some((each) => bytesOf(each, category) > 0));

/** @type {(life: Life | Value, moment: number) => boolean} */
const isLive = (life, moment) => life.first <= moment && moment <= life.last;

/** @param {number} moment */
const largestAt = (moment) => scene.lives.filter((life) => isLive(life, moment)).sort(largestFirst);

/** @param {Moment} moment */
const isPartOfBatch = ({ rows = 0 }) => rows > 0 && rows < batchOf(scene);

/**
 * "conv2's backward step".
 * @param {Moment} moment
 */
function stepName({ op, phase }) {
  if (!op) return "an unnamed operation";
  return phase === "unknown" ? op : `${op}'s ${phase} step`;
}

/**
 * "conv2's backward step (weight gradient)".
 * @param {Moment} moment
 */
function momentName(moment) {
  const { action, phase, op } = moment;
  return stepName(moment) + (action && action !== phase && action !== op ? ` (${action})` : "");
}

// The position of the layer that a name such as "conv1.weight.grad" belongs to.
function rowOf(name = "") {
  while (!scene.rows.has(name) && /[.@]/.test(name)) name = name.replace(/[.@][^.@]*$/, "");
  return scene.rows.get(name);
}

/**
 * A run without a budget has the machine's memory for one, which is no limit unless it is near.
 * @param {Scene} other
 */
function hasBudget({ variant, plan, budgetGiven }) {
  if (variant || !plan?.budget) return variant?.label === "budget";
  return budgetGiven || plan.budget < 2 * (plan.arena + plan.overhead);
}

const isLimited = () =>
  hasBudget(scene) || scene.pool > 0 || scene.variant?.fits === false || extraPart(scene) > 0;

/** @param {Scene} other */
const extraPart = ({ plan }) => (plan?.flops ? plan.recomputedFlops / plan.flops : 0);

/** @param {Scene} other */
const extraShare = (other) => percent(extraPart(other), 1);

/** @param {Scene} other */
const extraWork = (other) => (extraPart(other) > 0 ? `${extraShare(other)} more arithmetic` : "");

/**
 * Some arithmetic, as a share of the step's. A recording has no such total.
 * @param {number} flops
 */
const costWords = (flops) =>
  scene.plan?.flops
    ? percent(flops, scene.plan.flops).replace(/^0\.0/, "<0.1")
    : `${figure(flops / 1e9)}\u00a0GFLOP`;
