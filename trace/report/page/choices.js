// The ways in which a page's scenes differ, and the buttons that choose among them.

/**
 * @typedef {object} Choice
 * @property {string} id of its group of buttons
 * @property {(other: Scene) => string | number | undefined} of
 * @property {(other: Scene) => string} [name] on a button, if that is not `of`
 * @property {(other: Scene) => Child} [change] the subject of a sentence
 * @property {boolean} [trial] a change to the model, whose button tells what comes of it
 */

/** @param {Scene} other */
const batchOf = ({ plan }) => plan?.batch ?? 0;

/** @param {Scene} other */
const modeName = ({ plan }) => (plan?.mode === "train" ? "Training" : "Inference");

/** @param {Scene} other */
const precisionName = ({ variant }) => (variant?.precision === "bf16" ? "bfloat16" : "float32");

/** @param {Scene} other */
const policyName = (other) =>
  hasBudget(other)
    ? `a budget of ${size(other.plan?.budget ?? 0)}`
    : html("code", {}, other.plan?.policy);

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
  { id: "modes", of: modeName },
  { id: "policies", of: ({ variant }) => variant?.label, change: policyName },
  {
    id: "batches",
    trial: true,
    of: batchOf,
    name(other) {
      const [batch, given] = [batchOf(other), batchOf(SCENES[0])];
      return `${batch === given ? "batch" : batch < given ? "half:" : "twice:"} ${count(batch)}`;
    },
    change: (other) =>
      batchOf(other) * 2 === batchOf(scene)
        ? "half the batch"
        : `a batch of ${count(batchOf(other))}`,
  },
  { id: "precisions", trial: true, of: precisionName, change: precisionName },
  {
    id: "optimizers",
    trial: true,
    of: ({ variant }) => variant?.optimizer,
    change: ({ variant }) => ["the optimizer ", html("code", {}, variant?.optimizer)],
  },
];

/**
 * How a scene differs from the open one.
 * @param {Scene} other
 */
const differences = (other) => CHOICES.filter(({ of }) => of(scene) !== of(other));

// The scenes that one change leads to.
const neighbours = () =>
  SCENES.filter((other) => {
    const [first, second] = differences(other);
    return first?.change && !second;
  });

/** @param {Scene} other */
const changeName = (other) => listed(differences(other).map(({ change }) => change?.(other)));

/**
 * For each value of a choice, the scene that has it and is most like the open one.
 * @param {Choice} choice
 */
function alternatives(choice) {
  /** @param {Scene} other */
  const distance = (other) => sum(differences(other), (each) => 2 ** -CHOICES.indexOf(each));
  const nearestFirst = SCENES.toSorted((a, b) => distance(a) - distance(b) || a.peak - b.peak);
  const values = [...new Set(SCENES.map(choice.of))];
  if (choice.of === batchOf) values.sort((a, b) => Number(a) - Number(b));
  return values
    .flatMap((value) => nearestFirst.find((other) => choice.of(other) === value) ?? [])
    .filter((other) => !choice.trial || modeName(other) === modeName(scene));
}

/**
 * What comes of a change. Under a limit the peak stays just below it, and the extra work moves.
 * @param {Scene} changed
 */
function outcome(changed) {
  if (hasBudget(scene) && !hasBudget(changed)) return "with no budget";
  if (differences(changed).length > 1) return "with no other change";
  if (!changed.variant?.fits) return "does not fit";
  return isLimited() ? `+${extraShare(changed)} work` : size(changed.peak);
}

/** @type {(other: Scene, ...children: Child[]) => HTMLElement} */
function sceneButton(other, ...children) {
  const isOpen = String(differences(other).length === 0);
  return html("button", { "data-scene": SCENES.indexOf(other), "aria-pressed": isOpen }, children);
}

function drawChoices() {
  for (const choice of CHOICES) {
    const buttons = alternatives(choice).map((other) => {
      const result = choice.trial && html("small", { class: "secret" }, outcome(other));
      return sceneButton(other, `${(choice.name ?? choice.of)(other)} `, result);
    });
    fill(byId(choice.id), buttons).hidden = buttons.length < 2;
  }
}
