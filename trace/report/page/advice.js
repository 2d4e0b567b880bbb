// What to change. For a model, every figure is that of another plan.

/** @type {(scenes: Scene[], measure: (other: Scene) => number) => Scene | undefined} */
const least = (scenes, measure) => scenes.toSorted((a, b) => measure(a) - measure(b)).at(0);

function lowerPeak() {
  // A budget that the page chose would puzzle: it counts the overhead, so it may be above the peak.
  const [best, ...others] = neighbours()
    .filter((other) => other.variant?.fits && (scene.budgetGiven || !hasBudget(other)))
    .filter(({ peak }) => peak < scene.peak)
    .sort((a, b) => a.peak - b.peak);
  if (!best) return [];
  /** @param {Scene} other */
  const change = (other) => ["with ", changeName(other), ", to ", boldSize(other.peak)];
  const free = others.find((other) => !extraPart(other));
  const cost = extraPart(best) > 0 && [` for ${extraWork(best)}`, free && ["; ", change(free)]];
  return ["It falls most ", change(best), cost, "."];
}

// Under a limit the peak stays just below it, and a change moves the extra arithmetic instead.
function lessWork() {
  const fits = scene.variant?.fits ?? true;
  if (fits && !extraPart(scene)) return "Fitting takes no extra arithmetic.";
  const better = SCENES.filter(
    (other) =>
      other.variant?.fits &&
      differences(other).every(({ trial }) => trial) &&
      (!fits || extraPart(other) < extraPart(scene) - 0.001),
  );
  const nearest = better.filter((other) => differences(other).length === 1);
  const best = least(nearest, extraPart) ?? least(better, extraPart);
  if (!fits) {
    const cost = best && (extraWork(best) || "no extra arithmetic");
    return best && ["It would fit with ", changeName(best), `, for ${cost}.`];
  }
  const saving = best && ["; with ", changeName(best), " it would take ", strong(extraShare(best))];
  return ["Fitting takes ", strong(extraShare(scene)), " more arithmetic", saving, "."];
}

function smallerBudget() {
  const { smallestBudget, plan, variant } = scene;
  if (!variant?.fits || !smallestBudget || smallestBudget >= (plan?.budget ?? 0)) return [];
  const words = " A smaller budget would lower the peak, and can go down to ";
  return [words, boldSize(smallestBudget), "."];
}

function largestTensor() {
  const [largest] = largestAt(scene.peakMoment);
  const { name, bytes = 0 } = scene.largestUnpaired ?? {};
  if (bytes > (largest?.bytes ?? 0))
    return [`The largest tensor, ${name}, of `, boldSize(bytes), ", could not be paired."];
  if (!largest) return [];
  const button = tensorButton(valueAt(largest, scene.peakMoment));
  return ["The largest tensor there is ", button, ", of ", boldSize(largest.bytes), "."];
}

function advice() {
  if (isLimited()) return [lessWork(), smallerBudget()];
  if (scene.variant) return lowerPeak();
  const { program } = scene;
  const [best] = program?.advice?.changes ?? [];
  return [
    (program && largestGroup(program)) || largestTensor(),
    best && [` ${best.description} The peak would be `, boldSize(best.tensor_peak_bytes), "."],
  ];
}
