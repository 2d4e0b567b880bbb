// What only a real run has: its curves, step by step, and its last evaluation.

const RUN_WIDTH = 380;

/** @type {(id: string, heading: Child, detail: string, ...parts: Child[]) => HTMLElement} */
const runSection = (id, heading, detail, ...parts) =>
  html("section", { id }, html("h2", {}, heading), html("small", {}, detail), parts);

/**
 * A curve that a pointer, or the slider under it, can read off.
 * @param {string} id
 * @param {string} title
 * @param {string} detail
 * @param {Point[]} points
 * @param {[string, number][]} [levels] for a curve of bytes, labelled lines to compare with
 */
function curveSection(id, title, detail, points, levels) {
  if (points.length === 0) return false;
  const [left, right, top, bottom] = [64, RUN_WIDTH - 6, 22, 178];
  const [firstStep, lastStep] = [points[0][0], points[points.length - 1][0]];
  const values = [...points, ...(levels ?? [])].map(([, value]) => value);
  // Bytes are drawn from zero. A loss or a score fills the height, so that a small change shows.
  const most = Math.max(...values);
  const span = (levels ? most : Math.max(most - Math.min(...values), Math.abs(most) / 100)) || 1;
  const range = levels ? [0, span] : [most - span, most];
  const [x, y] = [scale([firstStep, lastStep], [left, right]), scale(range, [bottom, top])];
  const plot = { left, right, top, bottom, x, y };
  const places = points.map(([step, value]) => `${x(step)} ${y(value)}`);
  const [marker, reading] = [svg("g"), html("output")];
  const root = fill(
    drawing(RUN_WIDTH, 200, `${title} by step`),
    gridLines(plot, ticks(range[0], range[1], !!levels), levels ? roundSize : figure),
    levels?.map(([name, value], i) => [
      path("budget", `M${left} ${y(value)}H${right}`),
      label(i ? "halo end" : "halo", i ? right : left + 6, y(value) - 10, `${name} ${size(value)}`),
    ]),
    path("curve", `M${places.join("L")}`),
    points.length <= 50 && path("curve dots", `M${places.join("h0M")}h0`),
    marker,
    points.length > 1 && label("axis", left, bottom + 14, `step ${count(firstStep)}`),
    label("axis end", right, bottom + 14, `step ${count(lastStep)}`),
  );
  const attributes = { type: "range", max: points.length - 1, "aria-label": title };
  const slider = /** @type {HTMLInputElement} */ (html("input", attributes));
  /** @param {number} point */
  const read = (point) => {
    const [step, value] = points[point];
    const dot = svg("circle", { class: "pointer", cx: x(step), cy: y(value), r: 4 });
    fill(marker, path("line", `M${x(step)} ${top}V${bottom}`), dot);
    fill(reading, `step ${count(step)}: `, strong((levels ? size : figure)(value)));
    configured(slider, { "aria-valuetext": reading.textContent }).valueAsNumber = point;
  };
  slider.oninput = () => read(slider.valueAsNumber);
  root.onpointerdown = root.onpointermove = (event) => {
    const pointer = pointerX(event, root, RUN_WIDTH);
    const gaps = points.map(([step]) => Math.abs(x(step) - pointer));
    read(gaps.indexOf(Math.min(...gaps)));
  };
  read(points.length - 1);
  return runSection(id, [title, reading], detail, root, points.length > 1 && slider);
}

const SCORE_NAMES = ["AUC", "Dice", "IoU", "F1", "MAE", "RMSE", "R2"];

/** @param {string} key */
const scoreName = (key) =>
  SCORE_NAMES.find((name) => name.toLowerCase() === key) ?? key.replaceAll("_", " ");

/**
 * A score that was taken only once has no curve, so those share a list.
 * @param {[string, Point[]][]} scores
 */
function singleScoresSection(scores) {
  const rows = factRows(scores.map(([key, [[, value]]]) => [scoreName(key), figure(value)]));
  const detail = `after step ${count(scores[0][1][0][0])}`;
  return runSection("scores", "Evaluation", detail, html("dl", { class: "facts" }, rows));
}

/** @param {[string, Point[]]} score */
function scoreSection([key, points]) {
  const sign = ["loss", "mae", "rmse"].includes(key) ? -1 : 1;
  const [[step, value]] = points.toSorted((a, b) => sign * (b[1] - a[1]));
  const detail = `${sign > 0 ? "highest" : "lowest"} at step ${count(step)}, ${figure(value)}`;
  return curveSection(`score-${key}`, `Evaluation: ${scoreName(key)}`, detail, points);
}

const CLASS_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888"];

/** @param {number} index */
const classStyle = (index) =>
  `--colour: ${CLASS_COLOURS[index % 7]}; stroke-dasharray: ${index < 7 ? "none" : "5 3"}`;

/** @param {Evaluation} evaluation */
function rocSection({ curves }) {
  const [left, right, top, bottom] = [64, RUN_WIDTH - 14, 10, 250];
  const [x, y] = [scale([0, 1], [left, right]), scale([0, 1], [bottom, top])];
  const rates = [0, 0.25, 0.5, 0.75, 1];
  const root = fill(
    drawing(RUN_WIDTH, 290, "True against false positive rate"),
    gridLines({ left, right, top, bottom, x, y }, rates, figure),
    rates.map((rate) => label("axis middle", x(rate), 262, figure(rate))),
    label("axis middle", x(0.5), 280, "false positive rate"),
    label("axis middle", -y(0.5), 10, "true positive rate", { transform: "rotate(-90)" }),
    path("line", `M${x(0)} ${y(0)}L${x(1)} ${y(1)}`),
    curves.map(({ name, points }, index) => {
      const places = points.map(([wrong, right]) => `${x(wrong)} ${y(right)}`);
      return configured(path("curve", `M${places.join("L")}`, name), { style: classStyle(index) });
    }),
  );
  const keys = curves.map(({ name, auc }, index) =>
    html("li", { class: "key", style: classStyle(index) }, `${name}: AUC ${figure(auc)}`),
  );
  const legend = html("ul", { class: "row" }, keys);
  return runSection("roc", "ROC curve", "of the last evaluation", root, legend);
}

/** @param {Evaluation} evaluation */
function confusionSection({ classes, confusion }) {
  const rows = confusion.map((row, truth) => {
    const total = sum(row, Number);
    const cells = row.map((cell) =>
      html("td", { style: `--part: ${percent(0.6 * cell, total)}` }, count(cell)),
    );
    return [html("th", { scope: "row" }, classes[truth]), cells];
  });
  const names = [html("td"), classes.map((name) => html("th", { scope: "col" }, name))];
  const table = html("div", { class: "scrolls" }, html("table", {}, each("tr", [names, ...rows])));
  const detail = "of the last evaluation; a row is a true class, and a column a predicted one";
  return runSection("confusion", "Confusion matrix", detail, table);
}

/** @returns {Child} */
function runSections() {
  const { loss, scores, resident, live, plan, evaluation } = scene;
  /** @type {[string, number][]} */
  const levels = [];
  const planned = plan?.overhead ? plan.arena + plan.overhead : 0;
  if (planned) levels.push(["planned", planned]);
  if (plan?.budget && plan.budget < 2 * planned) levels.push(["budget", plan.budget]);
  const single = scores.filter(([, points]) => points.length === 1);
  return [
    curveSection("loss", "Loss", "of each step", loss),
    live.length > 1 && curveSection("left", "Live tensors", "after each step", live, []),
    curveSection("resident", "Resident memory", "after each step", resident, levels),
    single.length > 0 && singleScoresSection(single),
    scores.filter(([, points]) => points.length > 1).map(scoreSection),
    !!evaluation?.curves.length && rocSection(evaluation),
    !!evaluation?.confusion.length && confusionSection(evaluation),
  ];
}
