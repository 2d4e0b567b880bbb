// For a class: the model without its figures, and then how near the guess was.
/* exported drawQuestion, setGuessing */
"use strict";

/** @param {Study} scene */
function drawQuestion(scene) {
  const { layers, plan, variant } = scene;
  const optimizer = plan?.mode === "train" && variant?.optimizer;
  fill(
    byId("question"),
    subject(scene),
    "how much?",
    optimizer && html("span", { class: "remedy" }, ` The optimizer is ${optimizer}.`),
  );
  const rows = layers.map(({ name, kind, inputs, shape, parameters }) =>
    html(
      "tr",
      {},
      [name, kind, inputs.join(", "), shape.join("×")].map((cell) => html("td", {}, cell)),
      html("td", { class: "number" }, parameters > 0 && count(parameters)),
    ),
  );
  fill(byId("layers"), rows);
  byId("verdict").hidden = true;
}

/** @param {Scene} scene */
function verdict({ peak }) {
  const guess = byId("guessed").valueAsNumber * 1024 ** Number(byId("unit").value);
  if (!(guess > 0 && guess < Infinity && peak > 0)) return "";
  const times = `${figure(guess / peak)} times the peak`;
  const near = `${percent(Math.abs(guess - peak), peak)} too ${guess > peak ? "high" : "low"}`;
  const error = guess > 10 * peak ? times : near;
  return `The guess, ${size(guess)}, was ${size(guess) === size(peak) ? "right" : error}.`;
}

/**
 * @param {Scene} scene
 * @param {boolean} guessing
 */
function setGuessing(scene, guessing) {
  document.body.classList.toggle("guessing", guessing);
  const words = guessing ? "" : verdict(scene);
  fill(byId("verdict"), words).hidden = !words;
  byId("guessed").value = "";
}
