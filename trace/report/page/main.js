// The page's state (a scene, a moment and a tensor) and the controls that change it.
"use strict";

const FIRST_SCENE = DATA.scenes.find(({ variant }) => variant?.opens) ?? DATA.scenes[0];

const state = {
  /** The scene that was last asked for, which may still be unpacking. */
  wanted: FIRST_SCENE,
  scene: study(FIRST_SCENE),
  moment: 0,
  /** @type {Value | undefined} */
  chosen: undefined,
  /** @type {Follower[]} */
  followers: [],
  timer: 0,
  width: 0,
};

function markChosen() {
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  const { index, life } = state.chosen ?? {};
  const marks = `[data-tensor="${index}"], svg [data-tensor="${life?.index}"]`;
  for (const element of document.querySelectorAll(marks)) element.classList.add("chosen");
}

/**
 * @param {Value | undefined} value
 * @param {Element} [source]
 */
function choose(value, source) {
  state.chosen = value;
  inspect(state.scene, value, source);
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

/**
 * A move by key or button, after which the running layer is in sight if any of the network was.
 * @param {number} moment
 */
function stepTo(moment) {
  seek(moment);
  const { top, bottom } = byId("network").getBoundingClientRect();
  if (top < innerHeight - ROW && bottom > 0)
    document.querySelector(".layer.running rect")?.scrollIntoView({ block: "nearest" });
}

function togglePlay() {
  if (state.timer) return pause();
  const last = state.scene.moments.length - 1;
  byId("network").scrollIntoView({ block: "nearest" });
  show(state.moment === last ? 0 : state.moment);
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
  byId("narration").style.minHeight = "";
  state.followers = [
    drawMoves(scene),
    drawMemory(scene, seek),
    drawLifetimes(scene, byId("fit").checked),
    drawArena(scene),
    scene.layers.length > 0 ? drawNetwork(scene) : drawLargest(scene),
  ];
  drawRun(scene);
  show(state.moment);
}

/** @param {Scene} open one that is unpacked */
function drawScene(open) {
  pause();
  const scene = study(open);
  Object.assign(state, { scene, moment: scene.peakMoment });
  drawChoices(scene);
  byId("network-title").textContent = scene.layers.length > 0 ? "The network" : "This operation";
  byId("position").max = String(scene.moments.length - 1);
  byId("fit").checked = scene.lives.length > 150;
  drawAnswer(scene);
  drawQuestion(scene);
  drawComparison(open);
  drawTable(scene);
  drawFigures(scene);
  drawFiguresThatFit();
  choose(undefined);
}

/**
 * @param {Scene} scene
 * @param {Element | null} group of buttons that has the keyboard, and will be drawn anew
 */
async function openScene(scene, group) {
  state.wanted = scene;
  await unpack(scene);
  if (state.wanted !== scene) return;
  drawScene(scene);
  /** @type {HTMLElement | undefined} */ (group?.querySelector("[aria-pressed=true]"))?.focus();
}

/** @param {boolean} guessing */
function guess(guessing) {
  pause();
  choose(undefined);
  setGuessing(state.scene, guessing);
  if (guessing) return byId("guessed").focus();
  state.moment = state.scene.peakMoment;
  drawFiguresThatFit();
}

/** @param {MouseEvent} event */
function onClick(event) {
  const target = /** @type {Element} */ (event.target);
  // Space goes to a button that the keyboard chose. After a pointer's click it must still play.
  const byKey = event.detail === 0;
  if (!byKey && document.activeElement instanceof HTMLButtonElement) document.activeElement.blur();
  const source = target.closest(
    "[data-tensor], [data-layer], [data-moment], [data-scene], [data-filter], #close",
  );
  if (!source) return;
  const { tensor, layer, moment, scene, filter } = /** @type {HTMLElement} */ (source).dataset;
  if (moment) seek(Number(moment));
  else if (filter) filterTable(state.scene, filter);
  else if (scene) openScene(DATA.scenes[Number(scene)], byKey ? source.parentElement : null);
  else if (layer) choose(outputOf(state.scene, layer, state.moment), source);
  else choose(tensor ? state.scene.values[Number(tensor)] : undefined, source);
}

/** @type {Record<string, () => void>} */
const KEYS = {
  ArrowLeft: () => stepTo(state.moment - 1),
  ArrowRight: () => stepTo(state.moment + 1),
  Home: () => stepTo(0),
  End: () => stepTo(Infinity),
  p: () => stepTo(state.scene.peakMoment),
  " ": togglePlay,
  Escape: () => choose(undefined),
};

/** @param {KeyboardEvent} event */
function onKey(event) {
  const target = /** @type {Element} */ (event.target);
  const action = KEYS[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  const taken =
    event.defaultPrevented ||
    target.matches(event.key === " " ? "button, #fit, #filter" : "#filter") ||
    document.body.classList.contains("guessing");
  if (!action || taken || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (!event.repeat || event.key !== " ") action();
}

function toggleTheme() {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
}

document.title = `${DATA.title} · tensortally`;
byId("title").textContent = DATA.title;
byId("comparison-section").hidden = DATA.scenes.length < 2;
byId("ask").hidden = state.scene.layers.length === 0;
byId("previous").onclick = KEYS.ArrowLeft;
byId("next").onclick = KEYS.ArrowRight;
byId("to-peak").onclick = KEYS.p;
byId("play").onclick = togglePlay;
byId("theme").onclick = toggleTheme;
byId("ask").onclick = () => guess(true);
byId("guess-form").onsubmit = (event) => {
  event.preventDefault();
  guess(false);
};
byId("fit").onchange = drawFiguresThatFit;
byId("position").oninput = () => seek(byId("position").valueAsNumber);
addEventListener("click", onClick);
addEventListener("keydown", onKey);
addEventListener("resize", () => document.body.clientWidth !== state.width && drawFiguresThatFit());
drawScene(FIRST_SCENE);
if (location.hash === "#guess") guess(true);
