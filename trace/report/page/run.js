// What only a real run has: its loss, its scores and its memory, step by step.
/* exported drawRun, growthWords */
"use strict";

/**
 * @typedef {object} Curve
 * @property {string} id
 * @property {string} title
 * @property {string} detail
 * @property {Point[]} points
 * @property {boolean} [inBytes]
 * @property {[string, number][]} [levels] labelled lines to compare with
 */

/**
 * Lets a pointer or the keys move along a curve.
 * @param {HTMLElement} host
 * @param {number[]} places of the points, as parts of the width
 * @param {(point: number) => void} mark
 */
function readAlong(host, places, mark) {
  const last = places.length - 1;
  let at = last;
  /** @param {number} point */
  const move = (point) => mark((at = Math.min(Math.max(point, 0), last)));
  host.onpointerdown = host.onpointermove = ({ clientX }) => {
    const box = host.getBoundingClientRect();
    const gaps = places.map((place) => Math.abs(place - (clientX - box.left) / box.width));
    move(gaps.indexOf(Math.min(...gaps)));
  };
  const page = Math.ceil(last / 20);
  /** @type {Record<string, number>} */
  const strides = {
    ArrowLeft: -1,
    ArrowRight: 1,
    PageDown: -page,
    PageUp: page,
    Home: -last,
    End: last,
  };
  host.onkeydown = (event) => {
    if (!(event.key in strides) || event.altKey) return;
    event.preventDefault();
    move(at + strides[event.key]);
  };
  move(last);
}

/**
 * @param {HTMLElement} host
 * @param {HTMLElement} reading
 * @param {Curve} curve
 */
function drawCurve(host, reading, { title, points, inBytes = false, levels = [] }) {
  const { root, width } = canvas(host, 200, `${title} by step`);
  const [left, right, top, bottom] = [64, width - 6, 22, 178];
  const [firstStep, lastStep] = [points[0][0], points[points.length - 1][0]];
  const values = [...points, ...levels].map(([, value]) => value);
  // Bytes are drawn from zero. A loss or a score fills the height, so that a small change shows.
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const span = inBytes ? most || 1 : Math.max(most - least, Math.abs(most) / 100) || 1;
  const lowest = inBytes ? 0 : most - span;
  /** @param {number} step */
  const x = (step) => right - ((right - left) * (lastStep - step)) / (lastStep - firstStep || 1);
  /** @param {number} value */
  const y = (value) => bottom - ((value - lowest) / span) * (bottom - top);
  const places = points.map(([step, value]) => `${x(step)} ${y(value)}`);
  const marker = svg("g");
  fill(
    root,
    gridLines(ticks(lowest + span, inBytes, lowest), y, inBytes ? roundSize : figure, left, right),
    levels.flatMap(([name, value], i) => [
      svg("path", { class: "budget", d: `M${left} ${y(value)}H${right}` }),
      svg(
        "text",
        { class: i ? "halo end" : "halo", x: i ? right : left + 6, y: y(value) - 10 },
        `${name} ${size(value)}`,
      ),
    ]),
    svg("path", { class: "curve", d: `M${places.join("L")}` }),
    points.length <= 50 && svg("path", { class: "curve dots", d: `M${places.join("h0M")}h0` }),
    marker,
    points.length > 1 &&
      svg("text", { class: "axis", x: left, y: bottom + 14 }, `step ${count(firstStep)}`),
    svg("text", { class: "axis end", x: right, y: bottom + 14 }, `step ${count(lastStep)}`),
  );
  configured(host, { "aria-label": title, "aria-valuemin": firstStep, "aria-valuemax": lastStep });
  readAlong(
    host,
    points.map(([step]) => x(step) / width),
    (point) => {
      const [step, value] = points[point];
      fill(
        marker,
        svg("path", { class: "bracket", d: `M${x(step)} ${top}V${bottom}` }),
        svg("circle", { class: "pointer", cx: x(step), cy: y(value), r: 4 }),
      );
      fill(reading, `step ${count(step)}: `, html("b", {}, (inBytes ? size : figure)(value)));
      configured(host, { "aria-valuenow": step, "aria-valuetext": reading.textContent ?? "" });
    },
  );
}

/** @type {Record<string, string>} */
const SCORE_NAMES = {
  auc: "AUC",
  dice: "Dice",
  iou: "IoU",
  f1: "F1",
  mae: "MAE",
  rmse: "RMSE",
  r2: "R²",
};

/**
 * @param {[string, Point[]]} score
 * @returns {Curve}
 */
function scoreCurve([key, points]) {
  const sign = ["loss", "mae", "rmse"].includes(key) ? -1 : 1;
  const [step, value] = points.reduce(
    (best, point) => (sign * point[1] > sign * best[1] ? point : best),
    points[0] ?? [0, 0],
  );
  const name = Object.hasOwn(SCORE_NAMES, key) ? SCORE_NAMES[key] : key.replaceAll("_", " ");
  const detail = `${sign > 0 ? "highest" : "lowest"} at step ${count(step)}, ${figure(value)}`;
  return { id: `score-${key}`, title: `Evaluation: ${name}`, detail, points };
}

/**
 * @param {Scene} scene
 * @returns {Curve[]}
 */
function curvesOf({ loss, scores, resident, live, plan }) {
  /** @type {[string, number][]} */
  const levels = [];
  const planned = plan?.overhead ? plan.arena + plan.overhead : 0;
  if (planned) levels.push(["planned", planned]);
  if (plan?.budget && plan.budget < 2 * planned) levels.push(["budget", plan.budget]);
  const afterEach = { detail: "after each step", inBytes: true };
  return [
    { id: "loss", title: "Loss", detail: "of each step", points: loss },
    { id: "left", title: "Live tensors", points: live.length > 1 ? live : [], ...afterEach },
    { id: "resident", title: "Resident memory", points: resident, levels, ...afterEach },
    ...scores.map(scoreCurve),
  ].filter(({ points }) => points.length > 0);
}

/** @param {Scene} scene */
function drawRun(scene) {
  const curves = scene.plan?.dryRun ? [] : curvesOf(scene);
  const parts = curves.map(({ id, title, detail }) => {
    const reading = html("output");
    const host = html("div", { class: "figure", role: "slider", tabindex: 0 });
    const heading = html("h2", {}, title, " ", html("small", {}, detail), reading);
    return { reading, host, section: html("section", { id }, heading, host) };
  });
  // All must be in place before any can know its width.
  fill(
    byId("run"),
    parts.map(({ section }) => section),
    scene.evaluation && scoreSections(scene.evaluation),
  ).hidden = curves.length === 0;
  if (scene.evaluation?.curves.length) drawRoc(scene.evaluation);
  parts.forEach(({ host, reading }, i) => drawCurve(host, reading, curves[i]));
}

/**
 * The verdict of `trace summary`.
 * @param {Scene} scene
 * @returns {Child[]}
 */
function growthWords({ growth, resident, plan, complete }) {
  if (plan?.dryRun || !complete) return [];
  if (growth.steps < 2) return ["It takes two whole steps to tell whether memory grows."];
  /** @type {(first: Point, last: Point, what: string) => string} */
  const ends = (first, last, what) =>
    `${size(first[1])} ${what} after step ${count(first[0])}, and ${size(last[1])} after step ${count(last[0])}`;
  const { grows, first, last } = growth;
  return [
    html("b", {}, `Memory ${grows ? "grows" : "does not grow"} from step to step: `),
    ends(first, last, "of tensors are live"),
    grows &&
      `, about ${size(Math.round((last[1] - first[1]) / (last[0] - first[0])))} more each step`,
    ".",
    resident.length > 1 &&
      ` The process holds ${ends(resident[0], resident[resident.length - 1], "in all")}.`,
  ];
}
