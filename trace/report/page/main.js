// The page's state (a scene, a moment and a tensor) and the controls that change it.
"use strict";

const state = {
  open: 0,
  scene: study(DATA.scenes[0]),
  moment: 0,
  /** @type {Life | undefined} */
  chosen: undefined,
  /** @type {Follower[]} */
  followers: [],
  timer: 0,
  width: 0,
};

function markChosen() {
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  for (const element of document.querySelectorAll(`[data-tensor="${state.chosen?.index}"]`))
    element.classList.add("chosen");
}

/** @param {Life | undefined} life */
function choose(life) {
  state.chosen = life;
  inspect(state.scene, life);
  markChosen();
}

/** @param {number} moment */
function show(moment) {
  state.moment = Math.min(Math.max(moment, 0), state.scene.moments.length - 1);
  byId("position").value = String(state.moment);
  narrate(state.scene, state.moment);
  for (const follow of state.followers) follow(state.moment);
  markChosen();
}

function pause() {
  clearInterval(state.timer);
  state.timer = 0;
  byId("play").textContent = "Play";
}

/** @param {number} moment */
function seek(moment) {
  pause();
  show(moment);
}

function togglePlay() {
  if (state.timer) return pause();
  const last = state.scene.moments.length - 1;
  if (state.moment === last || state.moment === state.scene.peakMoment) show(0);
  byId("play").textContent = "Pause";
  // A small network goes slowly enough to follow; a large one takes about half a minute.
  const interval = Math.min(Math.max(30000 / last, 40), 900);
  state.timer = setInterval(
    () => (state.moment < last ? show(state.moment + 1) : pause()),
    interval,
  );
}

function drawFiguresThatFit() {
  const { scene } = state;
  state.width = document.body.clientWidth;
  state.followers = [
    drawMemory(scene, seek),
    drawLifetimes(scene, byId("fit").checked),
    drawArena(scene),
    scene.layers.length > 0 ? drawNetwork(scene) : drawLargest(scene),
  ];
  drawRun(scene);
  show(state.moment);
}

/**
 * Buttons for the scenes that differ from the open one in only one way.
 * @param {string} id
 * @param {(scene: Scene) => boolean} offered
 * @param {(scene: Scene) => Child} name
 */
function drawChoices(id, offered, name) {
  const buttons = DATA.scenes.flatMap((scene, index) => {
    const attributes = { "data-scene": index, "aria-pressed": String(index === state.open) };
    return offered(scene) ? [html("button", attributes, name(scene))] : [];
  });
  fill(byId(id), buttons).hidden = buttons.length < 2;
}

/** @param {number} index */
function openScene(index) {
  pause();
  const scene = study(DATA.scenes[index]);
  Object.assign(state, { open: index, scene, moment: scene.peakMoment });
  drawChoices(
    "modes",
    ({ label }) => label === scene.label,
    ({ plan }) => (plan?.mode === "train" ? "Training" : "Inference"),
  );
  drawChoices(
    "policies",
    ({ plan }) => plan?.mode === scene.plan?.mode,
    ({ label }) => label,
  );
  byId("network-title").textContent = scene.layers.length > 0 ? "The network" : "This operation";
  byId("position").max = String(scene.moments.length - 1);
  byId("fit").checked = scene.lives.length > 150;
  drawAnswer(scene);
  drawComparison(index);
  drawTable(scene);
  drawFigures(scene);
  drawFiguresThatFit();
  choose(undefined);
}

/** @param {MouseEvent} event */
function onClick({ target }) {
  const source = /** @type {Element} */ (target).closest(
    "[data-tensor], [data-moment], [data-scene], #close",
  );
  if (!source) return;
  const { tensor, moment, scene } = /** @type {HTMLElement} */ (source).dataset;
  if (moment) seek(Number(moment));
  else if (scene) {
    // The button is drawn anew, and a keyboard's place must not be lost with it.
    const group = /** @type {Element} */ (source.parentElement);
    openScene(Number(scene));
    /** @type {HTMLElement} */ (group.querySelector("[aria-pressed=true]")).focus();
  } else choose(tensor ? state.scene.lives[Number(tensor)] : undefined);
}

/** @type {Record<string, () => void>} */
const KEYS = {
  ArrowLeft: () => seek(state.moment - 1),
  ArrowRight: () => seek(state.moment + 1),
  Home: () => seek(0),
  End: () => seek(Infinity),
  p: () => seek(state.scene.peakMoment),
  " ": togglePlay,
  Escape: () => choose(undefined),
};

/** @param {KeyboardEvent} event */
function onKey(event) {
  const target = /** @type {Element} */ (event.target);
  const action = KEYS[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  const taken = target.id === "filter" || (event.key === " " && target.id === "fit");
  if (!action || taken || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
}

function toggleTheme() {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
}

document.title = `${DATA.title} · tensortally`;
byId("title").textContent = DATA.title;
byId("comparison-section").hidden = DATA.scenes.length < 2;
byId("previous").onclick = KEYS.ArrowLeft;
byId("next").onclick = KEYS.ArrowRight;
byId("to-peak").onclick = KEYS.p;
byId("play").onclick = togglePlay;
byId("theme").onclick = toggleTheme;
byId("fit").onchange = drawFiguresThatFit;
byId("position").oninput = () => seek(byId("position").valueAsNumber);
addEventListener("click", onClick);
addEventListener("keydown", onKey);
addEventListener("resize", () => document.body.clientWidth !== state.width && drawFiguresThatFit());
openScene(
  Math.max(
    DATA.scenes.findIndex(({ label }) => label === "last-use"),
    0,
  ),
);
