// The names that a reader may look for. A buffer holds several values when layers work in place,
// and a fused layer's output has no buffer at all.
/* exported valuesOf, valueAt, outputOf */
"use strict";

/** @type {(life: Life, moment: number) => Value} */
const valueAt = (life, moment) =>
  life.writes.findLast((write) => write.moment <= moment)?.value ?? life.values[0];

/**
 * A layer's output: the one in memory at `moment`, if it is made more than once.
 * @param {Study} scene
 * @param {string} layer
 * @param {number} moment
 */
function outputOf(scene, layer, moment) {
  const named = scene.values.filter(({ name }) => name === layer);
  return named.find((value) => isLive(value, moment)) ?? named.at(0);
}

/**
 * The value that a write gives a new name to.
 * @param {Life} life
 * @param {Moment} moment
 * @param {number} now
 * @param {string} name
 * @returns {Value}
 */
function successor(life, moment, now, name) {
  const before = valueAt(life, now);
  const inPlace = moment.reads?.some(([index]) => index === life.index);
  before.last = now;
  const why = inPlace
    ? `it is made in place, over ${before.name}, and allocates nothing; ${life.why}`
    : `it is a later name for the buffer of ${before.name}; ${life.why}`;
  return { ...before, name, why, made: now, first: now, last: life.last, cost: 0, inPlace };
}

/**
 * Also fills in each life's `values` and `writes`.
 * @param {Step} step
 * @param {Life[]} lives
 * @returns {Value[]}
 */
function storedValues({ moments }, lives) {
  for (const life of lives) {
    const { name, category, shape, bytes, why, first, last, born } = life;
    life.values.push({
      name,
      category,
      shape,
      bytes,
      why,
      first,
      last,
      made: born,
      life,
      ...BLANK,
    });
  }
  moments.forEach((moment, now) => {
    let cost = moment.recomputedFlops ?? 0;
    for (const [index, name] of moment.writes ?? []) {
      const life = lives[index];
      let value = life.values.find((each) => each.name === (name || life.name));
      if (!value) life.values.push((value = successor(life, moment, now, name)));
      life.writes.push({ moment: now, value });
      value.made ??= life.category === "activation" ? now : undefined;
      if (moment.phase !== "recompute" || life.category === "workspace") continue;
      // An operation's arithmetic goes to the first thing that it writes, its output.
      value.recomputed = true;
      value.cost += cost;
      cost = 0;
    }
  });
  return [
    ...lives.map(({ values }) => values[0]),
    ...lives.flatMap(({ values }) => values.slice(1)),
  ];
}

const BLANK = { index: 0, cost: 0, recomputed: false };

/**
 * @param {Step} step
 * @param {Set<string>} stored
 */
function fusedValues({ moments, layers }, stored) {
  const shapes = new Map(layers.map(({ name, shape }) => [name, shape]));
  /** @type {Map<string, Value>} */
  const values = new Map();
  moments.forEach(({ fused = [] }, made) => {
    for (const name of fused.length > 1 ? fused : []) {
      if (stored.has(name) || values.has(name)) continue;
      const why = `it is never stored: ${listed(fused).filter(Boolean).join("")} run as one fused step, with no tensor between them`;
      const about = { category: "activation", shape: shapes.get(name) ?? [], bytes: 0 };
      values.set(name, { name, why, made, first: made, last: made, ...about, ...BLANK });
    }
  });
  return [...values.values()];
}

/**
 * Each life's first value has the life's own index.
 * @param {Step} step
 * @param {Life[]} lives
 */
function valuesOf(step, lives) {
  const stored = storedValues(step, lives);
  const values = stored.concat(fusedValues(step, new Set(stored.map(({ name }) => name))));
  values.forEach((value, index) => {
    value.index = index;
    if (value.recomputed) value.why = `it is computed again instead of being kept; ${value.why}`;
  });
  return values;
}
