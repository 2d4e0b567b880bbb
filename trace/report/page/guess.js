// For a class: the model without its figures, and then how near the guess was.

function drawQuestion() {
  const { layers, plan, variant } = scene;
  const optimizer = plan?.mode === "train" && variant && ` The optimizer is ${variant.optimizer}.`;
  fill(byId("question"), subject(), "how much?", html("span", { class: "remedy" }, optimizer));
  const titles = ["Layer", "Kind", "Reads", "Output, an image", "Parameters"];
  const rows = layers.map(({ name, kind, inputs, shape, parameters }) =>
    [name, kind, inputs.join(", "), shape.join("×"), parameters > 0 && count(parameters)].map(
      (cell) => html("td", {}, cell),
    ),
  );
  fill(byId("layers"), each("tr", [each("th", titles), ...rows]));
  fill(byId("verdict"));
}

function verdict() {
  const { peak } = scene;
  const guess = byId("guessed").valueAsNumber * 1024 ** Number(byId("unit").value);
  if (!(guess > 0 && guess < Infinity && peak > 0)) return "";
  const times = `${figure(guess / peak)} times the peak`;
  const near = `${percent(Math.abs(guess - peak), peak)} too ${guess > peak ? "high" : "low"}`;
  const error = guess > 10 * peak ? times : near;
  return `The guess, ${size(guess)}, was ${size(guess) === size(peak) ? "right" : error}.`;
}

/** @param {boolean} guessing */
function setGuessing(guessing) {
  document.body.classList.toggle("guessing", guessing);
  fill(byId("verdict"), !guessing && verdict());
  byId("guessed").value = "";
  choose(undefined);
  seek(scene.peakMoment);
  if (guessing) byId("guessed").focus();
  else drawFigures();
}
