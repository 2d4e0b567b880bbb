// The page's data, and what every figure needs to know of a scene.
/* exported DATA, CATEGORIES, unpack, study, bytesOf, isLive, largestAt, isPartOfBatch,
   modeName, stepName, momentName, layerFinder, hasBudget, limitOf, isLimited, extraPart, extraShare,
   extraWork, costShare */
"use strict";

/** @type {PageData} */
const DATA = JSON.parse(byId("data").textContent ?? "");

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

/**
 * @param {Scene} scene
 * @returns {Promise<Step>}
 */
async function unpack(scene) {
  if (typeof scene.step !== "string") return scene.step;
  const bytes = Uint8Array.from(atob(scene.step), (letter) => letter.charCodeAt(0));
  const text = new Response(bytes).body?.pipeThrough(new DecompressionStream("deflate"));
  return (scene.step = await new Response(text).json());
}

/**
 * @param {Scene} scene one that is unpacked
 * @returns {Study}
 */
function study(scene) {
  const step = /** @type {Step} */ (scene.step);
  /** @type {Life[]} */
  const lives = step.tensors.map((tensor, index) => {
    const [first, last] = [tensor.born ?? 0, tensor.died ?? step.moments.length - 1];
    return { ...tensor, index, first, last, reads: [], writes: [], values: [] };
  });
  const times = step.moments.map(() => 1);
  step.moments.forEach(({ reads = [], repeat }, moment) => {
    for (const [index, name, why] of reads) lives[index].reads.push({ moment, name, why });
    if (repeat) times.fill(repeat.times, moment, moment + repeat.length);
  });
  const totals = step.moments.map(({ bytes }) => bytes.reduce((sum, part) => sum + part));
  const peakMoment = Math.max(totals.indexOf(scene.peak), 0);
  return { ...scene, ...step, lives, values: valuesOf(step, lives), times, totals, peakMoment };
}

/** @type {(moment: Moment, category: string) => number} */
const bytesOf = (moment, category) => moment.bytes[DATA.categories.indexOf(category)];

/** @type {(life: Life | Value, moment: number) => boolean} */
const isLive = (life, moment) => life.first <= moment && moment <= life.last;

/** @type {(scene: Study, moment: number) => Life[]} */
const largestAt = (scene, moment) =>
  scene.lives.filter((life) => isLive(life, moment)).sort((a, b) => b.bytes - a.bytes);

/** @type {(scene: Scene, moment: Moment) => boolean} */
const isPartOfBatch = ({ plan }, { rows = 0 }) => rows > 0 && rows < (plan?.batch ?? 0);

/** @param {Scene} scene */
function modeName({ plan }) {
  return plan?.mode === "train" ? "Training" : "Inference";
}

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

/**
 * Finds the position of the layer that a name such as "conv1.weight.grad" belongs to.
 * @param {Step} scene
 * @returns {(name: string | undefined) => number | undefined}
 */
function layerFinder(scene) {
  const rows = new Map(scene.layers.map(({ name }, row) => [name, row]));
  return (name = "") => {
    while (!rows.has(name) && /[.@]/.test(name)) name = name.replace(/[.@][^.@]*$/, "");
    return rows.get(name);
  };
}

/**
 * A run without a budget has the machine's memory for one, which is no limit unless it is near.
 * @param {Scene} scene
 */
function hasBudget({ variant, plan, budgetGiven }) {
  if (variant || !plan?.budget) return variant?.label === "budget";
  return budgetGiven || plan.budget < 2 * (plan.arena + plan.overhead);
}

/**
 * The tighter of a pool and a budget. A budget covers the whole process, so tensors get what the
 * overhead leaves of it. A model's budget is marked under every policy.
 * @param {Scene} scene
 */
function limitOf(scene) {
  const { plan } = [scene, ...neighbours(scene)].find(hasBudget) ?? {};
  const tensors = plan ? plan.budget - plan.overhead : Infinity;
  if (scene.pool > 0 && (scene.pool < tensors || !hasBudget(scene)))
    return { name: "the pool", overhead: 0, tensors: scene.pool };
  return plan && { name: "budget leaves", overhead: plan.overhead, tensors };
}

/**
 * Some arithmetic, against the step's.
 * @type {(scene: Scene, flops: number) => string}
 */
const costShare = ({ plan }, flops) => percent(flops, plan?.flops).replace(/^0\.0/, "<0.1");

/** @type {(scene: Scene) => boolean} */
const isLimited = (scene) =>
  hasBudget(scene) || scene.pool > 0 || scene.variant?.fits === false || extraPart(scene) > 0;

/** @type {(scene: Scene) => number} */
const extraPart = ({ plan }) => (plan?.flops ? plan.recomputedFlops / plan.flops : 0);

/** @type {(scene: Scene) => string} */
const extraShare = ({ plan }) => percent(plan?.recomputedFlops ?? 0, plan?.flops);

/** @type {(scene: Scene) => string} */
const extraWork = (scene) => (extraPart(scene) > 0 ? `${extraShare(scene)} more arithmetic` : "");
