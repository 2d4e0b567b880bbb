// For a PyTorch program: which modules and lines hold the peak, and what to change.
/* exported shortName, drawProgram, programAdvice */
"use strict";

const MOST_GROUPS = 8;

/** @param {string} name a module's path, or a line in a file, whose folders are left out */
const shortName = (name) => name.replace(/^.*[\\/](?=[^\\/]*:\d+$)/, "");

/** @type {(group: Group) => Child[]} */
const groupButton = ({ name, times }) => [
  html("button", { class: "link", "data-group": name, title: name }, shortName(name)),
  times !== undefined && `, ${count(times)} times`,
];

/** @type {(program: Program) => Group[]} */
const linesOf = ({ lines }) => Object.entries(lines).map(([name, bytes]) => ({ name, bytes }));

/**
 * The first depth at which no module has most of the peak.
 * @param {Scene} scene
 * @param {Program} program
 */
function clearestDepth({ peak }, { modules }) {
  const depth = modules.findIndex(([largest]) => largest.bytes <= 0.6 * peak);
  return depth < 0 ? modules.length - 1 : depth;
}

/**
 * @param {Scene} scene
 * @param {Program} program
 * @returns {Child[]}
 */
function programAdvice(scene, program) {
  const groups = program.modules[clearestDepth(scene, program)];
  // A name in brackets, such as "(optimizer)", stands for what no module made.
  const largest = groups.find(({ name }) => !name.startsWith("(")) ?? linesOf(program).at(0);
  const [best] = program.advice?.changes ?? [];
  return [
    ...(largest
      ? [
          `The ${groups.includes(largest) ? "module" : "line"} that holds most is `,
          ...groupButton(largest),
          `: ${size(largest.bytes)}. `,
        ]
      : []),
    ...(best
      ? [`${best.description} The peak would be `, strong(size(best.tensor_peak_bytes)), "."]
      : []),
  ];
}

/**
 * @param {HTMLElement} list
 * @param {Scene} scene
 * @param {Group[]} groups
 * @param {number} most
 */
function drawGroups(list, scene, groups, most = MOST_GROUPS) {
  const rows = groups
    .slice(0, most)
    .map((group) =>
      html(
        "li",
        { style: `--part: ${percent(group.bytes, scene.peak)}` },
        html("span", {}, groupButton(group)),
        html("b", { title: plural(group.bytes, "byte") }, size(group.bytes)),
        html("small", {}, share(group.bytes, scene.peak)),
      ),
    );
  const rest = groups.slice(most).reduce((sum, { bytes }) => sum + bytes, 0);
  const more = html("button", { class: "link" }, `${count(groups.length - most)} others`);
  more.onclick = () => drawGroups(list, scene, groups, most * 4);
  fill(list, rows, rest > 0 && html("li", {}, more, html("b", {}, size(rest)), html("small")));
}

/** @param {Scene} scene */
function drawProgram(scene) {
  const { program } = scene;
  byId("program").hidden = !program;
  if (!program) return;
  const depths = byId("depth");
  fill(
    depths,
    program.modules.map((_, depth) => html("option", { value: depth }, `depth ${depth + 1}`)),
  ).hidden = program.modules.length < 2;
  depths.value = String(clearestDepth(scene, program));
  const drawModules = () =>
    drawGroups(byId("modules"), scene, program.modules[Number(depths.value)]);
  depths.onchange = drawModules;
  drawModules();
  drawGroups(byId("lines"), scene, linesOf(program));
  byId("lines-section").hidden = linesOf(program).length === 0;
  const { changes = [], notes = [] } = program.advice ?? {};
  fill(
    byId("changes"),
    changes.map(({ description, code, tensor_peak_bytes: bytes }) =>
      html("li", {}, html("b", {}, size(bytes)), " ", description, html("pre", {}, code)),
    ),
    notes.map((note) => html("li", {}, note)),
  );
  byId("changes-section").hidden = changes.length + notes.length === 0;
}
