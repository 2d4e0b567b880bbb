// Memory over one step, stacked by category: large for the open scene, small for each of its peers.
/* exported timeline, gridLines, drawMemory, drawComparison */
"use strict";

/**
 * A drawing with the step along its width. The three timelines share it, so their cursors line up.
 * @param {HTMLElement} host
 * @param {Study} scene
 * @param {number} height
 * @param {string} description
 */
function timeline(host, scene, height, description) {
  const { root, width } = canvas(host, height, description);
  const [left, right] = [width < 520 ? 90 : 136, width - 2];
  const pitch = (right - left) / scene.moments.length;
  /** @param {number} moment */
  const x = (moment) => left + moment * pitch;
  /**
   * Adds the cursor, above what is drawn so far.
   * @param {number} top
   * @param {number} bottom
   * @returns {Follower}
   */
  const cursor = (top, bottom) => {
    const box = { y: top, width: Math.max(pitch, 1), height: bottom - top };
    const mark = root.appendChild(svg("rect", { class: "cursor", ...box }));
    return (moment) => mark.setAttribute("x", String(x(moment)));
  };
  return { root, width, left, right, x, cursor };
}

/**
 * @param {number[]} values
 * @param {(value: number) => number} y
 * @param {(value: number) => string} label
 * @param {number} left
 * @param {number} right
 */
function gridLines(values, y, label, left, right) {
  return values.flatMap((value) => [
    svg("path", { class: "grid", d: `M${left} ${y(value)}H${right}` }),
    svg("text", { class: "axis end", x: left - 8, y: y(value) }, label(value)),
  ]);
}

/**
 * One stepped area for each category, the tallest first so that the others cover its lower part.
 * @param {Step} scene
 * @param {(moment: number) => number} x
 * @param {(bytes: number) => number} y
 */
function stackedAreas({ moments }, x, y) {
  const tops = moments.map(() => 0);
  const areas = [];
  for (const category of Object.keys(CATEGORIES)) {
    if (!moments.some((moment) => bytesOf(moment, category) > 0)) continue;
    const edge = moments.map((moment, i) => {
      tops[i] += bytesOf(moment, category);
      return `V${y(tops[i]).toFixed(1)}H${x(i + 1).toFixed(2)}`;
    });
    const d = `M${x(0)} ${y(0)}${edge.join("")}V${y(0)}Z`;
    areas.unshift(
      svg("path", { class: `area ${category}`, d }, svg("title", {}, CATEGORIES[category])),
    );
  }
  return areas;
}

/**
 * Stretches of equal values, as [value, first, end).
 * @template T
 * @param {T[]} values
 */
function stretches(values) {
  /** @type {[T, number, number][]} */
  const found = [];
  values.forEach((value, i) => {
    if (i > 0 && value === values[i - 1]) found[found.length - 1][2]++;
    else found.push([value, i, i + 1]);
  });
  return found;
}

/**
 * The band that names the passes. Replays and early updates count as part of the backward pass.
 * @param {Step} scene
 * @param {(moment: number) => number} x
 */
function passBand({ moments }, x) {
  const lastBackward = moments.findLastIndex(({ phase }) => phase === "backward");
  let pass = "unknown";
  const passes = moments.map(({ phase }, i) => {
    if (phase === "recompute" || (phase === "update" && i < lastBackward)) pass = "backward";
    else if (phase !== "load") pass = phase;
    else if (pass === "unknown") pass = "forward";
    return pass;
  });
  return stretches(passes)
    .filter(([name]) => name !== "unknown")
    .flatMap(([name, first, end]) => {
      const width = x(end) - x(first);
      const label = width > 120 && name.endsWith("ward") ? `${name} pass` : name;
      const box = { x: x(first), y: 0, width: Math.max(width - 1, 0.5), height: 22, rx: 4 };
      return [
        svg("rect", { class: `pass ${name}`, ...box }),
        width > 7 * label.length &&
          svg("text", { class: `middle on-${name}`, x: x(first) + width / 2, y: 11 }, label),
      ];
    });
}

/**
 * Under the axis: what is computed again, and what repeats over further images or bands.
 * @param {Step} scene
 * @param {(moment: number) => number} x
 * @param {number} y
 */
function replayMarks({ moments }, x, y) {
  const replays = stretches(moments.map(({ phase }) => phase === "recompute"))
    .filter(([replayed]) => replayed)
    .map(([, first, end]) => `M${x(first)} ${y + 6}H${x(end)}`);
  let labelled = -Infinity;
  const repeats = moments.flatMap(({ repeat }, i) => {
    if (!repeat) return [];
    const [from, to] = [x(i), x(i + repeat.length)];
    if (from < labelled + 32) return [];
    labelled = from;
    return [
      svg("path", { class: "bracket", d: `M${from} ${y + 11}v4H${to}v-4` }),
      svg(
        "text",
        { class: "axis middle", x: (from + to) / 2, y: y + 24 },
        `×${count(repeat.times)}`,
      ),
    ];
  });
  if (replays.length === 0) return repeats;
  return [
    ...repeats,
    svg("path", { class: "replay", d: replays.join("") }),
    svg(
      "text",
      { class: "axis end", x: x(0) - 8, y: y + 14, "data-filter": "recomputed" },
      "recomputed",
    ),
  ];
}

/**
 * Its label stands on the axis, where it covers nothing, and gives the line's own height.
 * @param {number} left
 * @param {number} right
 * @param {number} y
 * @param {string} name
 * @param {number} bytes
 */
function budgetLine(left, right, y, name, bytes) {
  return svg(
    "g",
    { id: "budget-line" },
    svg("path", { class: "budget", d: `M${left - 5} ${y}H${right}` }),
    svg("text", { class: "end small", x: left - 8, y: y - 13 }, name),
    svg("text", { class: "end bold", x: left - 8, y }, size(bytes)),
  );
}

/**
 * @param {Study} scene
 * @param {(moment: number) => void} seek
 * @returns {Follower}
 */
function drawMemory(scene, seek) {
  const [top, bottom] = [48, 236];
  const marked = scene.moments.some(({ repeat, phase }) => repeat || phase === "recompute");
  const height = bottom + (marked ? 32 : 8);
  const description = `Memory by category over one step, peaking at ${size(scene.peak)}`;
  const { root, width, left, right, x, cursor } = timeline(
    byId("memory"),
    scene,
    height,
    description,
  );
  const limit = limitOf(scene);
  const budget = limit && limit.tensors < 2 * scene.peak ? limit : undefined;
  const allowed = Math.max(budget?.tensors ?? 0, 0);
  const most = Math.max(scene.peak, allowed, 8);
  /** @param {number} bytes */
  const y = (bytes) => bottom - (bytes / most) * (bottom - top);
  /** @param {number} bytes */
  const tickLabel = (bytes) =>
    budget && Math.abs(y(bytes) - y(allowed) + 6) < 20 ? "" : roundSize(bytes);
  const [peakX, peakY] = [x(scene.peakMoment + 0.5), y(scene.peak)];
  const labelX = Math.min(Math.max(peakX, left + 60), right - 60);
  fill(
    root,
    gridLines(ticks(most, true), y, tickLabel, left, right),
    passBand(scene, x),
    stackedAreas(scene, x, y),
    replayMarks(scene, x, bottom),
  );
  const follow = cursor(24, bottom);
  if (budget) root.append(budgetLine(left, right, y(allowed), budget.name, allowed));
  root.append(svg("path", { class: "pointer", d: `M${peakX} ${peakY - 1}l-5 -7h10z` }));
  tag(
    root,
    { class: "bold middle", x: labelX, y: peakY - 17 },
    `${scene.complete ? "peak" : "paired"} ${size(scene.peak)}`,
  );
  const reading = byId("memory-reading");
  root.onpointerleave = () => fill(reading);
  root.onpointerdown = root.onpointermove = (event) => {
    const box = root.getBoundingClientRect();
    const along = (((event.clientX - box.left) / box.width) * width - left) / (right - left);
    const moment = Math.floor(along * scene.moments.length);
    const under = scene.moments[moment];
    fill(reading, under && [`${stepName(under)}: `, html("b", {}, size(scene.totals[moment]))]);
    if (event.buttons === 1) seek(moment);
  };
  byId("memory-title").textContent = scene.oneStep ? "Memory over one step" : "Memory over time";
  byId("which-step").textContent = [
    scene.plan?.dryRun
      ? "as planned"
      : scene.peakStep > 0 && `the peak falls in step ${count(scene.peakStep)}`,
    budget?.overhead &&
      `the budget of ${size(budget.tensors + budget.overhead)} includes ${size(budget.overhead)} of overhead`,
  ]
    .filter(Boolean)
    .join("; ");
  return follow;
}

/** @param {Scene} open the scene that the page shows */
function drawComparison(open) {
  const scenes = peers(open);
  const most = Math.max(...scenes.map(({ peak }) => peak), 1);
  // The rest of the page should not wait for these to be unpacked.
  const painted = new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const cards = scenes.map((scene) => {
    const curve = svg("svg", { viewBox: "0 0 200 100", preserveAspectRatio: "none" });
    painted.then(async () => {
      const step = await unpack(scene);
      /** @param {number} moment */
      const x = (moment) => (200 * moment) / step.moments.length;
      fill(
        curve,
        stackedAreas(step, x, (bytes) => 100 - (100 * bytes) / most),
      );
    });
    const label = scene.variant?.label;
    const rule = label === "budget" ? `budget ${size(scene.plan?.budget ?? 0)}` : label;
    return html(
      "button",
      { "data-scene": DATA.scenes.indexOf(scene), "aria-pressed": String(scene === open) },
      html("span", {}, `${modeName(scene)}, `, rule),
      html("strong", { title: plural(scene.peak, "byte") }, size(scene.peak)),
      html("small", {}, scene.variant?.fits ? extraWork(scene) : "does not fit"),
      curve,
    );
  });
  fill(byId("comparison"), cards);
}
