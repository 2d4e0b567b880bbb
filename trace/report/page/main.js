// The page's state (a scene, a moment and a tensor) and the controls that change it.

const FIRST_SCENE = SCENES.find(({ variant }) => variant?.opens) ?? SCENES[0];

// The scene that the page shows. Every figure draws this one.
let scene = analyse(FIRST_SCENE);

const state = {
  /** The scene that was last asked for, which may still be unpacking. */
  wanted: FIRST_SCENE,
  moment: 0,
  /** @type {Value | string | undefined} a tensor, or the name of a module or a line */
  chosen: undefined,
  /** @type {boolean | undefined} undefined until the reader sets "fit all" */
  fit: undefined,
  showOnNetwork: showLargest,
  timer: 0,
  width: 0,
};

// The address holds the reader's choices, so that a reload or a link keeps them.
function saveChoices() {
  const { wanted, chosen, fit } = state;
  const saved = new URLSearchParams();
  if (wanted !== FIRST_SCENE) saved.set("scene", String(SCENES.indexOf(wanted)));
  if (typeof chosen === "string") saved.set("group", chosen);
  else if (chosen) saved.set("tensor", `${chosen.index}:${chosen.name}`);
  if (fit !== undefined) saved.set("fit", String(fit));
  if (document.body.classList.contains("guessing")) saved.set("guess", "");
  history.replaceState(null, "", `#${saved}`);
}

async function restoreChoices() {
  const saved = new URLSearchParams(location.hash.slice(1));
  const wanted = SCENES[Number(saved.get("scene") ?? -1)];
  if (saved.has("fit")) state.fit = saved.get("fit") === "true";
  if (wanted) await openScene(wanted, null);
  else drawScene(FIRST_SCENE);
  const tensor = scene.values.find(({ index, name }) => `${index}:${name}` === saved.get("tensor"));
  choose(saved.get("group") ?? tensor);
  if (saved.has("guess")) setGuessing(true);
}

function markChosen() {
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  const { index, life } = typeof state.chosen === "object" ? state.chosen : {};
  const marks = `[data-tensor="${index}"], svg [data-tensor="${life?.index}"]`;
  for (const element of document.querySelectorAll(marks)) element.classList.add("chosen");
}

/**
 * @param {Value | string | undefined} value
 * @param {Element} [source]
 */
function choose(value, source) {
  state.chosen = value;
  drawCard(source);
  markChosen();
  saveChoices();
}

/** @param {number} moment */
function show(moment) {
  const now = clamp(moment, 0, scene.moments.length - 1);
  state.moment = byId("position").valueAsNumber = now;
  for (const cursor of document.querySelectorAll(".cursor")) configured(cursor, { x: now });
  showNow(now);
  narrate(now);
  showBand(now);
  state.showOnNetwork(now);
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
  const last = scene.moments.length - 1;
  byId("network").scrollIntoView({ block: "nearest" });
  show(state.moment === last ? 0 : state.moment);
  byId("play").textContent = "Pause";
  // A small network goes slowly enough to follow; a large one takes about half a minute.
  const interval = clamp(30000 / last, 40, 900);
  state.timer = setInterval(
    () => (state.moment < last ? show(state.moment + 1) : pause()),
    interval,
  );
}

// Those that follow the window's width.
function drawFigures() {
  state.width = document.body.clientWidth;
  byId("narration").style.minHeight = "";
  drawMemory();
  drawLifetimes();
  drawArena();
  state.showOnNetwork = scene.layers.length > 0 ? drawNetwork() : showLargest;
  show(state.moment);
}

/** @param {Scene} unpacked */
function drawScene(unpacked) {
  pause();
  scene = analyse(unpacked);
  state.moment = scene.peakMoment;
  byId("network-title").textContent = scene.layers.length > 0 ? "The network" : "This operation";
  byId("position").max = String(scene.moments.length - 1);
  byId("fit").checked = state.fit ?? scene.lives.length > 150;
  drawChoices();
  drawAnswer();
  drawProgram();
  drawQuestion();
  drawFitting();
  drawComparison();
  fill(byId("run"), !scene.plan?.dryRun && runSections());
  drawTable();
  drawFigures();
  const { chosen } = state;
  choose(typeof chosen === "object" ? outputOf(chosen.name, state.moment) : chosen);
}

/**
 * @param {Scene} wanted
 * @param {Element | null} group of buttons that has the keyboard, and will be drawn anew
 */
async function openScene(wanted, group) {
  state.wanted = wanted;
  await unpack(wanted);
  if (state.wanted !== wanted) return;
  drawScene(wanted);
  /** @type {HTMLElement | undefined} */ (group?.querySelector("[aria-pressed=true]"))?.focus();
}

/** @param {MouseEvent} event */
function onClick(event) {
  const target = /** @type {Element} */ (event.target);
  // Space goes to a control that the keyboard chose. After a pointer's click it must still play.
  const byKey = event.detail === 0;
  if (!byKey)
    /** @type {HTMLElement | null} */ (document.querySelector("button:focus, #fit:focus"))?.blur();
  const source = target.closest(
    "[data-tensor], [data-layer], [data-group], [data-moment], [data-scene], [data-filter], #close",
  );
  if (!source) return;
  const { dataset } = /** @type {HTMLElement} */ (source);
  const { tensor, layer, group, moment, filter } = dataset;
  if (moment) seek(Number(moment));
  else if (filter) filterTable(filter);
  else if (dataset.scene)
    openScene(SCENES[Number(dataset.scene)], byKey ? source.parentElement : null);
  else if (group || (layer && scene.program)) choose(group ?? layer, source);
  else if (layer) choose(outputOf(layer, state.moment), source);
  else choose(scene.values[Number(tensor)], source);
}

/** @type {Record<string, () => void>} */
const KEYS = {
  ArrowLeft: () => stepTo(state.moment - 1),
  ArrowRight: () => stepTo(state.moment + 1),
  Home: () => stepTo(0),
  End: () => stepTo(Infinity),
  p: () => stepTo(scene.peakMoment),
  " ": togglePlay,
  Escape: () => choose(undefined),
};

/** @param {KeyboardEvent} event */
function onKey(event) {
  const target = /** @type {Element} */ (event.target);
  const action = KEYS[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  const taken =
    target.matches("#filter, #depth, #run input") ||
    (event.key === " " && target.matches("button, #fit")) ||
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
byId("ask").hidden = scene.layers.length === 0;
byId("previous").onclick = KEYS.ArrowLeft;
byId("next").onclick = KEYS.ArrowRight;
byId("to-peak").onclick = KEYS.p;
byId("play").onclick = togglePlay;
byId("theme").onclick = toggleTheme;
byId("ask").onclick = () => setGuessing(true);
byId("guess-form").onsubmit = (event) => {
  event.preventDefault();
  setGuessing(false);
};
byId("fit").onchange = () => {
  state.fit = byId("fit").checked;
  drawFigures();
  saveChoices();
};
byId("filter").oninput = () => drawTable();
byId("position").oninput = () => seek(byId("position").valueAsNumber);
addEventListener("click", onClick);
addEventListener("keydown", onKey);
addEventListener("resize", () => document.body.clientWidth !== state.width && drawFigures());
restoreChoices();
