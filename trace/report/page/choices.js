// The ways in which a model's scenes differ, and the buttons that choose among them.
/* exported differences, neighbours, peers, changeName, drawChoices */
"use strict";

/**
 * @typedef {object} Choice
 * @property {string} id of its group of buttons
 * @property {(scene: Scene) => string | number | undefined} of
 * @property {(scene: Scene) => string} name on a button
 * @property {(scene: Scene, from: Scene) => Child[]} [change] the subject of a sentence
 * @property {boolean} [trial] a change to the model, whose button tells what comes of it
 */

/** @type {Record<string, string>} */
const PRECISIONS = { f32: "float32", bf16: "bfloat16" };

/** @param {Scene} scene */
const batchOf = ({ plan }) => plan?.batch ?? 0;

/**
 * Those that come first are the last to be given up when no scene has them all.
 * @type {Choice[]}
 */
const CHOICES = [
  {
    id: "devices",
    of: ({ device }) => device,
    name: ({ device, peak }) => `${device}, ${size(peak)}`,
  },
  { id: "modes", of: ({ plan }) => plan?.mode, name: modeName },
  {
    id: "policies",
    of: ({ variant }) => variant?.label,
    name: ({ variant }) => variant?.label ?? "",
    change: ({ variant, plan }) =>
      variant?.label === "budget"
        ? ["a budget of ", size(plan?.budget ?? 0)]
        : [html("code", {}, variant?.label)],
  },
  {
    id: "batches",
    trial: true,
    of: batchOf,
    name(scene) {
      const given = batchOf(DATA.scenes[0]);
      const word = batchOf(scene) === given ? "batch" : batchOf(scene) < given ? "half:" : "twice:";
      return `${word} ${count(batchOf(scene))}`;
    },
    change: (scene, from) => [
      batchOf(scene) * 2 === batchOf(from)
        ? "half the batch"
        : `a batch of ${count(batchOf(scene))}`,
    ],
  },
  {
    id: "precisions",
    trial: true,
    of: ({ variant }) => variant?.precision,
    name: precisionName,
    change: (scene) => [precisionName(scene)],
  },
  {
    id: "optimizers",
    trial: true,
    of: ({ variant }) => variant?.optimizer,
    name: ({ variant }) => variant?.optimizer ?? "",
    change: ({ variant }) => ["the optimizer ", html("code", {}, variant?.optimizer)],
  },
];

/** @param {Scene} scene */
function precisionName({ variant }) {
  return PRECISIONS[variant?.precision ?? "f32"];
}

/** @type {(a: Scene, b: Scene) => Choice[]} */
const differences = (a, b) => CHOICES.filter(({ of }) => of(a) !== of(b));

/**
 * The same model in each mode and under each policy.
 * @param {Scene} scene
 */
function peers(scene) {
  return DATA.scenes.filter((other) => !differences(scene, other).some(({ trial }) => trial));
}

/**
 * The scenes that one change leads to.
 * @param {Scene} scene
 */
function neighbours(scene) {
  return DATA.scenes.filter((other) => {
    const [first, second] = differences(scene, other);
    return first?.change && !second;
  });
}

/** @type {(scene: Scene, other: Scene) => Child[]} */
const changeName = (scene, other) =>
  differences(scene, other).flatMap(({ change }, i) => [
    i > 0 && " and ",
    ...(change?.(other, scene) ?? []),
  ]);

/**
 * For each value of a choice, the scene that has it and is most like `scene`.
 * @param {Scene} scene
 * @param {Choice} choice
 */
function alternatives(scene, choice) {
  /** @param {Scene} other */
  const distance = (other) =>
    differences(scene, other).reduce((sum, each) => sum + 2 ** -CHOICES.indexOf(each), 0);
  const nearestFirst = DATA.scenes.toSorted((a, b) => distance(a) - distance(b));
  const values = [...new Set(DATA.scenes.map(choice.of))];
  if (choice.of === batchOf) values.sort((a, b) => Number(a) - Number(b));
  return values
    .flatMap((value) => nearestFirst.find((other) => choice.of(other) === value) ?? [])
    .filter((other) => !choice.trial || other.plan?.mode === scene.plan?.mode);
}

/**
 * What comes of a change. Under a limit the peak stays just below it, and the extra work moves.
 * @param {Scene} scene
 * @param {Scene} changed
 */
function outcome(scene, changed) {
  if (differences(scene, changed).length > 1) return "with no other change";
  if (!changed.variant?.fits) return "does not fit";
  return isLimited(scene) ? `+${extraShare(changed)} work` : size(changed.peak);
}

/** @param {Scene} scene */
function drawChoices(scene) {
  for (const choice of CHOICES) {
    const buttons = alternatives(scene, choice).map((other) =>
      html(
        "button",
        {
          "data-scene": DATA.scenes.indexOf(other),
          "aria-pressed": String(differences(scene, other).length === 0),
        },
        choice.name(other),
        " ",
        choice.trial && html("small", { class: "secret" }, outcome(scene, other)),
      ),
    );
    fill(byId(choice.id), buttons).hidden = buttons.length < 2;
  }
}
