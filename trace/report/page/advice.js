// What to change. For a model, every figure is that of another plan.
/* exported advice */
"use strict";

/** @type {(scenes: Scene[], measure: (scene: Scene) => number) => Scene | undefined} */
const least = (scenes, measure) => scenes.toSorted((a, b) => measure(a) - measure(b)).at(0);

/**
 * @param {Scene} scene
 * @param {Scene[]} others
 * @returns {Child[]}
 */
function lowerPeak(scene, others) {
  const lower = others.filter(({ peak }) => peak < scene.peak);
  const best = least(lower, ({ peak }) => peak);
  if (!best) return [];
  const words = [
    "It falls most with ",
    ...changeName(scene, best),
    ", to ",
    strong(size(best.peak)),
  ];
  if (!extraPart(best)) return [...words, "."];
  const free = least(
    lower.filter((other) => !extraPart(other)),
    ({ peak }) => peak,
  );
  words.push(` for ${extraWork(best)}`);
  if (free) words.push("; with ", ...changeName(scene, free), ", to ", strong(size(free.peak)));
  return [...words, "."];
}

/**
 * Under a limit the peak stays just below it, and a change moves the extra arithmetic instead.
 * @param {Scene} scene
 * @returns {Child[]}
 */
function lessWork(scene) {
  const fits = scene.variant?.fits ?? true;
  if (fits && !extraPart(scene)) return ["Fitting takes no extra arithmetic."];
  const better = DATA.scenes.filter(
    (other) =>
      other.variant?.fits &&
      differences(scene, other).every(({ trial }) => trial) &&
      (!fits || extraPart(other) < extraPart(scene) - 0.001),
  );
  const nearest = better.filter((other) => differences(scene, other).length === 1);
  const best = least(nearest, extraPart) ?? least(better, extraPart);
  const cost = ["Fitting takes ", strong(extraShare(scene)), " more arithmetic"];
  if (!best) return fits ? [...cost, "."] : [];
  const change = changeName(scene, best);
  return fits
    ? [...cost, "; with ", ...change, " it would take ", strong(extraShare(best)), "."]
    : ["It would fit with ", ...change, `, for ${extraWork(best) || "no extra arithmetic"}.`];
}

/**
 * @param {Scene} scene
 * @returns {Child[]}
 */
function smallerBudget({ smallestBudget, plan, variant }) {
  return variant?.fits && smallestBudget > 0 && smallestBudget < (plan?.budget ?? 0)
    ? [
        " A smaller budget would lower the peak, and can go down to ",
        strong(size(smallestBudget)),
        ".",
      ]
    : [];
}

/**
 * @param {Study} scene
 * @returns {Child[]}
 */
function largestTensor(scene) {
  const [largest] = largestAt(scene, scene.peakMoment);
  const unpaired = scene.largestUnpaired;
  if (unpaired && unpaired.bytes > (largest?.bytes ?? 0))
    return [
      `The largest tensor, ${unpaired.name}, of `,
      strong(size(unpaired.bytes)),
      ", could not be paired.",
    ];
  if (!largest) return [];
  const name = tensorButton(valueAt(largest, scene.peakMoment));
  return ["The largest tensor there is ", name, ", of ", strong(size(largest.bytes)), "."];
}

/** @param {Study} scene */
function advice(scene) {
  if (isLimited(scene)) return [...lessWork(scene), ...smallerBudget(scene)];
  const words = scene.program ? programAdvice(scene, scene.program) : [];
  if (!scene.variant) return words.length > 0 ? words : largestTensor(scene);
  // A budget that the page chose would puzzle: it counts the overhead, so it may be above the peak.
  const others = neighbours(scene).filter(
    (other) => other.variant?.fits && (scene.budgetGiven || !hasBudget(other)),
  );
  return lowerPeak(scene, others);
}
