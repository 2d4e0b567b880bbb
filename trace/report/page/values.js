// The names that a reader may look for. A buffer holds several values when layers work in place,
// and a fused layer's output has no buffer at all.

/** @type {(life: Life, moment: number) => Value} */
const valueAt = (life, moment) =>
  life.writes.findLast((write) => write.moment <= moment)?.value ?? life.values[0];

/**
 * A layer's output: the one in memory at `moment`, if it is made more than once.
 * @param {string} layer
 * @param {number} moment
 */
function outputOf(layer, moment) {
  const named = scene.values.filter(({ name }) => name === layer);
  return named.find((value) => isLive(value, moment)) ?? named.at(0);
}

const NEW_VALUE = { index: 0, cost: 0, recomputed: false };

/** @type {(life: Life) => Value} */
function firstValue(life) {
  const { name, category, shape, bytes, why, first, last, born } = life;
  return { ...NEW_VALUE, name, category, shape, bytes, why, first, last, made: born, life };
}

/**
 * The value that a write gives a new name to.
 * @param {Life} life
 * @param {Moment} moment
 * @param {number} now
 * @param {string} name
 */
function successor(life, moment, now, name) {
  const before = valueAt(life, now);
  const inPlace = moment.reads?.some(([index]) => index === life.index);
  const why = inPlace
    ? `it is made in place, over ${before.name}, and allocates nothing; ${life.why}`
    : `it is a later name for the buffer of ${before.name}; ${life.why}`;
  before.last = now;
  if (inPlace) before.overwritten = `${stepName(moment)} overwrites it in place with ${name}`;
  return { ...firstValue(life), name, why, made: now, first: now, inPlace };
}

/**
 * Also fills in each life's `values` and `writes`.
 * @param {Details} step
 * @param {Life[]} lives
 */
function storedValues({ moments }, lives) {
  for (const life of lives) life.values.push(firstValue(life));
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
  return lives
    .map(({ values }) => values[0])
    .concat(lives.flatMap(({ values }) => values.slice(1)));
}

/** @param {string[]} names */
const inWords = (names) => listed(names).filter(Boolean).join("");

/**
 * The operation that applies a batch norm as it reads, so that the norm needs no output of its own.
 * It is the one that reads both the norm's input and its statistics.
 * @param {Details} step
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
 * @param {Details} step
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
    const why = `it is never stored: ${how}`;
    const about = { category: "activation", bytes: 0, why, made, first: made, last: made };
    return missing.map((name) => ({
      ...NEW_VALUE,
      ...about,
      name,
      shape: layers.get(name)?.shape ?? [],
    }));
  });
}

/**
 * Each life's first value has the life's own index.
 * @param {Details} step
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
