// The top of the page: the peak, what it is made of, and what to know before trusting it.

const pairedSummary = () => scene.summary.paired ?? scene.summary;

function subject() {
  const { plan, variant, summary, device, pool, smallestBudget } = scene;
  if (summary.paired) return "The allocations that could be paired peak at ";
  if (!plan) return device ? `Tensors on ${device} peak at ` : "Tensors peak at ";
  const precision = variant?.precision === "bf16" ? ` in ${precisionName(scene)}` : "";
  const work = `${modeName(scene)} on ${plural(plan.batch, "image")}${precision}`;
  const limit = [" under ", policyName(scene), pool > 0 && ` in a pool of ${size(pool)}`];
  if (variant?.fits !== false) return [work, limit, " peaks at "];
  const smallest =
    smallestBudget > plan.budget && `; the smallest that does is ${size(smallestBudget)}`;
  return [work, strong(" does not fit"), limit, smallest, ". With no limit it peaks at "];
}

// What a reader must know before trusting the figures.
function caveats() {
  const { notes, paired, allocations, cut_line: cutLine } = scene.summary;
  return [
    ...notes,
    paired &&
      `This log is incomplete: ${count(paired.allocations)} of ${plural(allocations, "allocation")} could be followed. The page shows only those, and the program's real peak is unknown.`,
    cutLine && `The last line, ${count(cutLine)}, was cut short and is left out.`,
    scene.partial &&
      "There is too much to draw whole: the totals cover everything, the figures only the part around the peak.",
  ];
}

// The verdict of `trace summary`.
function growthWords() {
  const { summary, resident, plan } = scene;
  if (plan?.dryRun || summary.paired) return [];
  const { known, grows, first_step, first_bytes, last_step, last_bytes } = summary.growth;
  if (!known) return "It takes two whole steps to tell whether memory grows.";
  /** @type {(first: Point, last: Point, what: string) => string} */
  const ends = (first, last, what) =>
    `${size(first[1])} ${what} after step ${count(first[0])}, and ${size(last[1])} after step ${count(last[0])}`;
  const rate = Math.round((last_bytes - first_bytes) / (last_step - first_step));
  return [
    strong(`Memory ${grows ? "grows" : "does not grow"} from step to step: `),
    ends([first_step, first_bytes], [last_step, last_bytes], "of tensors are live"),
    grows ? `, about ${size(rate)} more each step.` : ".",
    resident.length > 1 &&
      ` The process holds ${ends(resident[0], resident[resident.length - 1], "in all")}.`,
  ];
}

// The exact totals, as `trace summary` gives them.
function totals() {
  const { peak, plan, summary } = scene;
  const reserved = !plan && summary.reserved_bytes;
  return factRows([
    [summary.paired ? "Peak of what was paired" : "Tensor peak", plural(peak, "byte")],
    ["Allocations", count(summary.allocations)],
    ["Frees", count(summary.frees)],
    ["Live at the end", plural(pairedSummary().live_at_end_bytes, "byte")],
    ["Arena", plan && plural(plan.arena, "byte")],
    ["Reserved at the end", reserved && plural(reserved, "byte")],
    ["Process, as planned", !!plan?.overhead && size(plan.arena + plan.overhead)],
  ]);
}

function drawAnswer() {
  const { peak, moments, peakMoment, failure, headlines } = scene;
  const parts = categoriesIn(moments)
    .map((category) => ({ category, bytes: bytesOf(moments[peakMoment], category) }))
    .sort(largestFirst);
  const terms = parts
    .filter(({ category, bytes }) => category !== "unknown" && bytes >= peak / 50)
    .slice(0, 3)
    .map(({ category, bytes }) =>
      html("span", { class: `term ${category}` }, `${share(bytes, peak)} ${CATEGORIES[category]}`),
    );
  const stripes = parts.map(
    ({ category, bytes }) =>
      bytes > 0 && html("span", { class: category, style: `flex-grow: ${(1000 * bytes) / peak}` }),
  );
  const keys = parts.map(({ category, bytes }) => {
    const attributes = { class: `key ${category}`, "data-filter": CATEGORIES[category] };
    return html("button", attributes, CATEGORIES[category], " ", boldSize(bytes));
  });
  fill(
    byId("answer"),
    subject(),
    html("strong", { id: "peak" }, size(peak)),
    `, in ${stepName(moments[peakMoment])}`,
    terms.length > 0 && [": ", listed(terms)],
    ". ",
    html("span", { class: "remedy" }, advice()),
  );
  const alerts = [failure && `The run stopped: ${failure}`, ...headlines.split("\n")];
  fill(byId("alerts"), each("li", alerts));
  fill(byId("composition"), stripes);
  fill(byId("legend"), each("li", keys));
  fill(byId("growth"), growthWords()).classList.toggle("grows", pairedSummary().growth.grows);
  fill(byId("notes"), each("li", caveats()));
  fill(byId("figures"), totals());
}
