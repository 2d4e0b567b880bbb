// Memory over one step, stacked by category: large for the open scene, and small for each policy.

/**
 * One stepped area for each category, the tallest first so that the others cover its lower part.
 * @type {(moments: Moment[], x: Scale, y: Scale) => Child}
 */
function stackedAreas(moments, x, y) {
  const tops = moments.map(() => 0);
  const areas = categoriesIn(moments).map((category) => {
    const edge = moments.map((moment, i) => {
      tops[i] += bytesOf(moment, category);
      return `V${y(tops[i]).toFixed(1)}H${x(i + 1).toFixed(2)}`;
    });
    const outline = `M${x(0)} ${y(0)}${edge.join("")}V${y(0)}Z`;
    return path(`area ${category}`, outline, CATEGORIES[category]);
  });
  return areas.reverse();
}

/**
 * The strip that names the passes. Replays and early updates count as part of the backward pass.
 * @param {Plot} plot
 */
function passBand({ x }) {
  const lastBackward = scene.moments.findLastIndex(({ phase }) => phase === "backward");
  let pass = "unknown";
  const passes = scene.moments.map(({ phase }, i) => {
    if (phase === "recompute" || (phase === "update" && i < lastBackward)) pass = "backward";
    else if (phase === "load" && pass === "unknown") pass = "forward";
    else if (phase !== "load" && phase !== "unknown") pass = phase;
    return pass;
  });
  return stretches(passes).map(([name, first, end]) => {
    if (name === "unknown") return false;
    const width = Math.max(x(end) - x(first) - 1, 0.5);
    const words = width > 120 && name.endsWith("ward") ? `${name} pass` : name;
    return [
      svg("rect", { class: `pass ${name}`, x: x(first), width, height: 22, rx: 4 }),
      width > 7 * words.length && label(`middle on-${name}`, x(first) + width / 2, 11, words),
    ];
  });
}

/**
 * Under the axis: what is computed again, and what repeats over further images or bands.
 * @param {Plot} plot
 */
function replayMarks({ x, left, bottom }) {
  const replays = stretches(scene.moments.map(({ phase }) => phase === "recompute"))
    .filter(([replayed]) => replayed)
    .map(([, first, end]) => `M${x(first)} ${bottom + 6}H${x(end)}`);
  let labelled = -Infinity;
  const repeats = scene.moments.map(({ repeat }, i) => {
    if (!repeat || x(i) < labelled + 32) return false;
    const [from, to] = [x(i), x(i + repeat.length)];
    labelled = from;
    return [
      path("line", `M${from} ${bottom + 11}v4H${to}v-4`),
      label("axis middle", (from + to) / 2, bottom + 24, `×${count(repeat.times)}`),
    ];
  });
  const title = label("axis end", left - 8, bottom + 14, "recomputed", {
    "data-filter": "recomputed",
  });
  return [repeats, replays.length > 0 && [path("replay", replays.join("")), title]];
}

// The tighter of a pool and a budget. A budget covers the whole process, so tensors get what the
// overhead leaves of it. A model's budget is marked under every policy.
function limitOf() {
  const { plan } = [scene, ...neighbours()].find(hasBudget) ?? {};
  const bytes = plan ? Math.max(plan.budget - plan.overhead, 0) : Infinity;
  if (scene.pool > 0 && (scene.pool < bytes || !hasBudget(scene)))
    return { name: "the pool", bytes: scene.pool, note: "" };
  const note =
    plan && `the budget of ${size(plan.budget)} includes ${size(plan.overhead)} of overhead`;
  return { name: "budget leaves", bytes, note: plan?.overhead && note };
}

function drawMemory() {
  const { moments, peak, peakMoment } = scene;
  const limit = limitOf();
  const showsLimit = limit.bytes < 2 * peak;
  const most = Math.max(peak, showsLimit ? limit.bytes : 0, 8);
  const below = moments.some(({ repeat, phase }) => repeat || phase === "recompute") ? 32 : 8;
  const description = `Memory by category over one step, peaking at ${size(peak)}`;
  const plot = timeline("memory", description, { top: 48, bottom: 236, below, most });
  const { root, left, right, x, y } = plot;
  // The limit's label stands on the axis, where it covers nothing, in place of the ticks there.
  const limitY = showsLimit ? y(limit.bytes) : Infinity;
  /** @param {number} bytes */
  const tickWords = (bytes) => (Math.abs(y(bytes) - limitY + 6) < 20 ? "" : roundSize(bytes));
  const limitMarks = showsLimit && [
    path("budget", `M${left - 5} ${limitY}H${right}`),
    label("end small", left - 8, limitY - 13, limit.name),
    label("end bold", left - 8, limitY, size(limit.bytes)),
  ];
  const peakX = x(peakMoment + 0.5);
  const peakWords = `${scene.summary.paired ? "paired" : "peak"} ${size(peak)}`;
  fill(
    root,
    gridLines(plot, ticks(0, most, true), tickWords),
    passBand(plot),
    stackedAreas(moments, x, y),
    replayMarks(plot),
    plot.cursor,
    svg("g", { id: "budget-line" }, limitMarks),
    path("pointer", `M${peakX} ${y(peak) - 1}l-5 -7h10z`),
    label("bold middle halo", clamp(peakX, left + 60, right - 60), y(peak) - 17, peakWords),
  );
  const reading = byId("memory-reading");
  root.onpointerleave = () => fill(reading);
  root.onpointerdown = root.onpointermove = (event) => {
    const now = Math.floor((pointerX(event, root, plot.width) - left) / (x(1) - left));
    fill(reading, moments[now] && [`${stepName(moments[now])}: `, boldSize(scene.totals[now])]);
    if (event.buttons === 1) seek(now);
  };
  const step = pairedSummary().peak?.step;
  const when = scene.plan?.dryRun ? "as planned" : step && `the peak falls in step ${count(step)}`;
  const detail = html("small", {}, [when, showsLimit && limit.note].filter(Boolean).join("; "));
  fill(byId("memory-title"), scene.oneStep ? "Memory over one step" : "Memory over time", detail);
}

// The same model in each mode and under each policy.
function drawComparison() {
  const peers = SCENES.filter(
    (other) => other.variant && !differences(other).some(({ trial }) => trial),
  );
  const y = scale([0, Math.max(...peers.map(({ peak }) => peak), 1)], [100, 0]);
  // The rest of the page should not wait for these to be unpacked.
  const painted = new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const cards = peers.map((other) => {
    const curve = svg("svg", { viewBox: "0 0 200 100", preserveAspectRatio: "none" });
    painted.then(async () => {
      const { moments } = await unpack(other);
      fill(curve, stackedAreas(moments, scale([0, moments.length], [0, 200]), y));
    });
    const title = html("span", {}, `${modeName(other)}, `, policyName(other));
    const cost = html("small", {}, other.variant?.fits ? extraWork(other) : "does not fit");
    return sceneButton(other, title, boldSize(other.peak), cost, curve);
  });
  fillSection("comparison", cards);
}
