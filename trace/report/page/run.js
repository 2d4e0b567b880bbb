// What only a real run has: the loss and the measured resident memory, step by step.
/* exported drawRun */
"use strict";

/**
 * @param {string} id
 * @param {number[][]} points a step and a value
 * @param {boolean} inBytes
 * @param {[string, number][]} levels labelled lines to compare with
 */
function drawCurve(id, points, inBytes, levels) {
  const { root, width } = canvas(byId(id), 200, `${id} by step`);
  if (points.length === 0) return;
  const [left, right, top, bottom] = [64, width - 6, 22, 178];
  const [[firstStep], [lastStep, lastValue]] = [points[0], points[points.length - 1]];
  const most = Math.max(...[...points, ...levels].map(([, value]) => value)) || 1;
  /** @param {number} i */
  const x = (i) => left + (right - left) * (points.length > 1 ? i / (points.length - 1) : 1);
  /** @param {number} value */
  const y = (value) => bottom - (Math.max(value, 0) / most) * (bottom - top);
  /** @param {number} value */
  const label = (value) => (inBytes ? size(value) : String(Number(value.toPrecision(4))));
  const last = { class: "halo bold end last", x: right, y: y(lastValue) + (inBytes ? 14 : -16) };
  fill(
    root,
    gridLines(ticks(most, inBytes), y, label, left, right),
    levels.flatMap(([name, value], i) => [
      svg("path", { class: "budget", d: `M${left} ${y(value)}H${right}` }),
      svg(
        "text",
        { class: "halo", x: left + 6 + 130 * i, y: y(value) - 10 },
        `${name} ${size(value)}`,
      ),
    ]),
    svg("path", {
      class: "curve",
      d: `M${points.map(([, value], i) => `${x(i)} ${y(value)}`).join("L")}`,
    }),
    svg("circle", { class: "curve-end", cx: right, cy: y(lastValue), r: 4 }),
    svg("text", last, label(lastValue)),
    points.length > 1 &&
      svg("text", { class: "axis", x: left, y: bottom + 14 }, `step ${count(firstStep)}`),
    svg("text", { class: "axis end", x: right, y: bottom + 14 }, `step ${count(lastStep)}`),
  );
}

/** @param {Study} scene */
function drawRun({ history, plan }) {
  const losses = history.flatMap(([step, loss]) => (loss === null ? [] : [[step, loss]]));
  const resident = history.map(([step, , bytes]) => [step, bytes]);
  byId("run").hidden = !resident.some(([, bytes]) => bytes > 0);
  byId("loss-section").hidden = losses.length === 0;
  /** @type {[string, number][]} */
  const levels = [];
  const planned = plan?.overhead ? plan.arena + plan.overhead : 0;
  if (planned) levels.push(["planned", planned]);
  if (plan?.budget && plan.budget < 2 * planned) levels.push(["budget", plan.budget]);
  drawCurve("loss", losses, false, []);
  drawCurve("resident", resident, true, levels);
}
