// A classifier's last evaluation: its ROC curves and its confusion matrix.
/* exported scoreSections, drawRoc */
"use strict";

const CLASS_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888"];

/** @param {number} index */
const classStyle = (index) =>
  `--colour: ${CLASS_COLOURS[index % 7]}; stroke-dasharray: ${index < 7 ? "none" : "5 3"}`;

/** @param {Evaluation} evaluation */
function drawRoc({ curves }) {
  const { root, width } = canvas(byId("roc-figure"), 290, "True against false positive rate");
  const [left, top, bottom] = [64, 10, 250];
  const right = Math.min(width - 14, left + 360);
  /** @param {number} rate */
  const x = (rate) => left + rate * (right - left);
  /** @param {number} rate */
  const y = (rate) => bottom - rate * (bottom - top);
  const rates = [0, 0.25, 0.5, 0.75, 1];
  const upright = `translate(10 ${y(0.5)}) rotate(-90)`;
  fill(
    root,
    gridLines(rates, y, figure, left, right),
    rates.map((rate) => svg("text", { class: "axis middle", x: x(rate), y: 262 }, figure(rate))),
    svg("text", { class: "axis middle", x: x(0.5), y: 280 }, "false positive rate"),
    svg("text", { class: "axis middle", transform: upright }, "true positive rate"),
    svg("path", { class: "bracket", d: `M${x(0)} ${y(0)}L${x(1)} ${y(1)}` }),
    curves.map(({ name, points }, index) => {
      const d = `M${points.map(([wrong, right]) => `${x(wrong)} ${y(right)}`).join("L")}`;
      return svg("path", { class: "curve", d, style: classStyle(index) }, svg("title", {}, name));
    }),
  );
}

/** @param {Evaluation} evaluation */
function confusionTable({ classes, confusion }) {
  const rows = confusion.map((row, truth) => {
    const total = row.reduce((sum, cell) => sum + cell);
    const cells = row.map((cell) =>
      html("td", { style: `--part: ${percent(0.6 * cell, total)}` }, count(cell)),
    );
    return html("tr", {}, html("th", { scope: "row" }, classes[truth]), cells);
  });
  const names = classes.map((name) => html("th", { scope: "col" }, name));
  return html("table", {}, html("tr", {}, html("td"), names), rows);
}

/** @param {Evaluation} evaluation */
function scoreSections(evaluation) {
  /** @type {(id: string, title: string, detail: string, ...parts: Child[]) => HTMLElement} */
  const section = (id, title, detail, ...parts) =>
    html("section", { id }, html("h2", {}, title, " ", html("small", {}, detail)), parts);
  const keys = evaluation.curves.map(({ name, auc }, index) =>
    html("li", { class: "key", style: classStyle(index) }, `${name}: AUC ${figure(auc)}`),
  );
  const when = "of the last evaluation";
  return [
    keys.length > 0 &&
      section(
        "roc",
        "ROC curve",
        when,
        html("div", { id: "roc-figure", class: "figure" }),
        html("ul", {}, keys),
      ),
    evaluation.confusion.length > 0 &&
      section(
        "confusion",
        "Confusion matrix",
        `${when}; a row is a true class, and a column a predicted one`,
        html("div", { class: "scrolls" }, confusionTable(evaluation)),
      ),
  ];
}
