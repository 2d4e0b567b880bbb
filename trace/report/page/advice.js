// What to change. Every figure is another plan's, so a trace, which has no others, gets none.
/* exported advice */
"use strict";

/** @type {(scenes: Scene[], measure: (scene: Scene) => number) => Scene | undefined} */
const least = (scenes, measure) => scenes.toSorted((a, b) => measure(a) - measure(b)).at(0);

/** @param {string} figure */
const strong = (figure) => html("strong", {}, figure);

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
 * @param {Scene} scene
 * @param {Scene[]} others under the same limit
 * @returns {Child[]}
 */
function lessWork(scene, others) {
  const best = least(others, extraPart);
  if (!scene.variant?.fits)
    return best
      ? [
          "It would fit with ",
          ...changeName(scene, best),
          `, for ${extraWork(best) || "no extra arithmetic"}.`,
        ]
      : [];
  if (!extraPart(scene)) return ["Fitting takes no extra arithmetic."];
  const cost = ["Fitting takes ", strong(extraShare(scene)), " more arithmetic"];
  return best && extraPart(best) < extraPart(scene) - 0.001
    ? [
        ...cost,
        "; with ",
        ...changeName(scene, best),
        " it would take ",
        strong(extraShare(best)),
        ".",
      ]
    : [...cost, best ? ", and none of the changes below lowers that." : "."];
}

/**
 * @param {Study} scene
 * @returns {Child[]}
 */
function largestTensor(scene) {
  const [largest] = largestAt(scene, scene.peakMoment);
  if (!largest) return [];
  const name = tensorButton(valueAt(largest, scene.peakMoment));
  return ["The largest tensor there is ", name, ", of ", strong(size(largest.bytes)), "."];
}

/** @param {Study} scene */
function advice(scene) {
  const label = scene.variant?.label;
  if (!label) return largestTensor(scene);
  const others = neighbours(scene).filter(({ variant }) => variant?.fits);
  const alike = others.filter(({ variant }) => variant?.label === label);
  return isLimited(scene) ? lessWork(scene, alike) : lowerPeak(scene, others);
}
