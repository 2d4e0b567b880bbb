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
  if (inPlace) before.overwritten = `${stepName(moment)} overwrites it in place with ${name}`;
  return {
    ...before,
    name,
    why,
    overwritten: undefined,
    made: now,
    first: now,
    last: life.last,
    cost: 0,
    inPlace,
  };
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

/** @param {string[]} names */
const inWords = (names) => listed(names).filter(Boolean).join("");

/**
 * The operation that applies a batch norm as it reads, so that the norm needs no output of its own.
 * It is the one that reads both the norm's input and its statistics.
 * @param {Step} step
 * @param {Layer} norm
 * @param {number} from
 */
function readerOf({ moments }, { name, inputs }, from) {
  return moments.findIndex(
    ({ op, reads = [] }, now) =>
      now > from &&
      op !== name &&
      [`${name}.statistics`, inputs[0]].every((wanted) => reads.some((read) => read[1] === wanted)),
  );
}

/**
 * @param {Step} step
 * @param {Set<string>} stored
 */
function fusedValues(step, stored) {
  const layers = new Map(step.layers.map((layer) => [layer.name, layer]));
  const seen = new Set();
  return step.moments.flatMap(({ op, fused = [] }, now) => {
    const layer = layers.get(op);
    const together = fused.length > 1 ? fused : [op];
    const missing = together.filter((name) => !stored.has(name) && !seen.has(name));
    if (!layer || missing.length === 0) return [];
    for (const name of missing) seen.add(name);
    const isApplied = stored.has(`${op}.statistics`) && !stored.has(together[together.length - 1]);
    const reader = isApplied ? readerOf(step, layer, now) : -1;
    if (reader < 0 && together.length === 1) return [];
    const made = reader < 0 ? now : reader;
    const how =
      reader < 0
        ? `${inWords(together)} run as one fused step, with no tensor between them`
        : `${step.moments[made].op} applies ${inWords(together)} to ${layer.inputs[0]} as it reads it`;
    const about = { category: "activation", bytes: 0, made, first: made, last: made, ...BLANK };
    return missing.map((name) => ({
      name,
      shape: layers.get(name)?.shape ?? [],
      why: `it is never stored: ${how}`,
      ...about,
    }));
  });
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
    if (value.overwritten)
      value.why = `${value.overwritten}, and the buffer lives on because ${value.life?.why}`;
    if (value.inPlace && value.overwritten) value.why = `it is made in place; ${value.why}`;
    if (value.recomputed) value.why = `it is computed again instead of being kept; ${value.why}`;
  });
  return values;
}
