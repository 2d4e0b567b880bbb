// For a PyTorch program: which modules and lines hold the peak, and what to change.

/** @param {string} name a module's path, or a line in a file, whose folders are left out */
const shortName = (name) => name.replace(/^.*[\\/](?=[^\\/]*:\d+$)/, "");

/** @param {Group} group */
const groupButton = ({ name, times }) => [
  link({ "data-group": name, title: name }, shortName(name)),
  times !== undefined && `, ${count(times)} times`,
];

const peakByLine = () =>
  Object.entries(pairedSummary().peak_by_line).map(([name, bytes]) => ({ name, bytes }));

/**
 * The first depth at which no module has most of the peak.
 * @param {Program} program
 */
function clearestDepth({ modules }) {
  const depth = modules.findIndex(([largest]) => largest.bytes <= 0.6 * scene.peak);
  return depth < 0 ? modules.length - 1 : depth;
}

/** @param {Program} program */
function largestGroup(program) {
  // A name in brackets, such as "(optimizer)", stands for what no module made.
  const module = program.modules[clearestDepth(program)].find(({ name }) => !name.startsWith("("));
  const group = module ?? peakByLine().at(0);
  const kind = !module ? "line" : module.name.startsWith("aten::") ? "operator" : "module";
  return (
    group && [`The ${kind} that holds most is `, groupButton(group), `: ${size(group.bytes)}.`]
  );
}

/** @type {(id: string, groups: Group[], most?: number) => void} */
function drawGroups(id, groups, most = 8) {
  /** @type {(name: Child, bytes: number) => HTMLElement} */
  const row = (name, bytes) => {
    const cells = [
      html("span", {}, name),
      boldSize(bytes),
      each("small", [share(bytes, scene.peak)]),
    ];
    return html("li", { style: `--part: ${percent(bytes, scene.peak)}` }, cells);
  };
  const rows = groups.slice(0, most).map((group) => row(groupButton(group), group.bytes));
  const more = link({}, `${count(groups.length - most)} others`);
  more.onclick = () => drawGroups(id, groups, most * 4);
  fillSection(id, rows, groups.length > most && row(more, totalBytes(groups.slice(most))));
}

function drawProgram() {
  const { program } = scene;
  byId("program").hidden = !program;
  if (!program) return;
  const options = program.modules.map((_, value) =>
    html("option", { value }, `depth ${value + 1}`),
  );
  const depths = fill(byId("depth"), options);
  const drawModules = () => drawGroups("modules", program.modules[Number(depths.value)]);
  depths.hidden = options.length < 2;
  depths.value = String(clearestDepth(program));
  depths.onchange = drawModules;
  drawModules();
  drawGroups("lines", peakByLine());
  const { changes = [], notes = [] } = program.advice ?? {};
  const rows = changes.map(({ description, code, tensor_peak_bytes: bytes }) =>
    html("li", {}, boldSize(bytes), " ", description, html("pre", {}, code)),
  );
  fillSection("changes", rows, each("li", notes));
}
