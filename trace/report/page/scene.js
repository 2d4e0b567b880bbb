// The page's data, and what every figure needs to know of a scene.
/* exported DATA, CATEGORIES, study, bytesOf, isLive, largestAt, nameAt, stepName, momentName, layerFinder,
   budgetOf, extraWork, exceedsBudget */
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
 * @returns {Study}
 */
function study(scene) {
  /** @type {Life[]} */
  const lives = scene.tensors.map((tensor, index) => {
    const [first, last] = [tensor.born ?? 0, tensor.died ?? scene.moments.length - 1];
    return { ...tensor, index, first, last, reads: [], writes: [] };
  });
  scene.moments.forEach(({ reads = [], writes = [] }, moment) => {
    for (const [index, name, why] of reads) lives[index].reads.push({ moment, name, why });
    for (const [index, name] of writes) lives[index].writes.push({ moment, name });
  });
  const totals = scene.moments.map(({ bytes }) => bytes.reduce((sum, part) => sum + part));
  return { ...scene, lives, totals, peakMoment: Math.max(totals.indexOf(scene.peak), 0) };
}

/** @type {(moment: Moment, category: string) => number} */
const bytesOf = (moment, category) => moment.bytes[DATA.categories.indexOf(category)];

/** @type {(life: Life, moment: number) => boolean} */
const isLive = (life, moment) => life.first <= moment && moment <= life.last;

/** @type {(scene: Study, moment: number) => Life[]} */
const largestAt = (scene, moment) =>
  scene.lives.filter((life) => isLive(life, moment)).sort((a, b) => b.bytes - a.bytes);

/**
 * Work in place gives the same bytes a new name.
 * @type {(life: Life, moment: number) => string}
 */
const nameAt = (life, moment) =>
  life.writes.findLast((write) => write.moment <= moment)?.name ?? life.name;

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
 * @param {Scene} scene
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
 * A budget covers the whole process, so tensors get what the overhead leaves of it. A model's
 * budget is marked under every policy.
 * @param {Scene} scene
 */
function budgetOf(scene) {
  const plan = (DATA.scenes.find(({ label }) => label === "budget") ?? scene).plan;
  return plan?.budget ? { whole: plan.budget, tensors: plan.budget - plan.overhead } : undefined;
}

/** @param {Scene} scene */
function extraWork({ plan }) {
  return plan?.recomputedFlops ? `${share(plan.recomputedFlops, plan.flops)} more arithmetic` : "";
}

/** @param {Scene} scene */
function exceedsBudget({ plan }) {
  return Boolean(plan?.budget && plan.arena + plan.overhead > plan.budget);
}
