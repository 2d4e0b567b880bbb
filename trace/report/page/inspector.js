// Words: what the current operation does, and all that is known of the chosen tensor.
/* exported tensorButton, narrate, drawLargest, inspect */
"use strict";

/**
 * @param {Life} life
 * @param {number} moment
 * @param {string} name
 */
function tensorButton(life, moment, name = nameAt(life, moment)) {
  return html("button", { class: `tensor ${life.category}`, "data-tensor": life.index }, name);
}

/**
 * @param {Study} scene
 * @param {number} now
 */
function narrate(scene, now) {
  const moment = scene.moments[now];
  const { reads = [], writes = [], fused = [], device, rows = 0 } = moment;
  const part = rows > 0 && rows < (scene.plan?.batch ?? 0);
  const elsewhere = device && device !== "cpu:0";
  fill(
    byId("now"),
    html("b", {}, momentName(moment)),
    html(
      "span",
      {},
      `${count(now + 1)} of ${count(scene.moments.length)} · `,
      part && `${plural(rows, "image")} · `,
      elsewhere && `${device} · `,
      html(
        "span",
        { id: "live", title: plural(scene.totals[now], "byte") },
        size(scene.totals[now]),
      ),
      " live",
    ),
  );
  /** @param {Access[]} accesses */
  const used = (accesses) =>
    accesses
      .toSorted(([a], [b]) => rowGroup(scene.lives[a]) - rowGroup(scene.lives[b]))
      .map(([i, name]) => tensorButton(scene.lives[i], now, name));
  /** @param {"born" | "died"} end */
  const ending = (end) =>
    scene.lives.filter((life) => life[end] === now).map((life) => tensorButton(life, now));
  /** @type {[string, Child[]][]} */
  const lines = [
    ["reads", used(reads)],
    writes.length > 0 ? ["writes", used(writes)] : ["allocates", ending("born")],
    ["frees", ending("died")],
  ];
  const reasons = new Set(reads.flatMap(([, , why]) => (why ? [`${why}.`] : [])));
  fill(
    byId("narration"),
    html(
      "dl",
      {},
      lines.flatMap(([verb, items]) => [
        html("dt", {}, verb),
        html("dd", {}, items.length > 0 ? items : "–"),
      ]),
    ),
    html(
      "p",
      {},
      html("b", {}, [...reasons].join(" ")),
      fused.length > 1 && [" One fused step covers ", ...listed(fused), "."],
    ),
  );
}

/**
 * Takes the network's place for a log that names no layers.
 * @param {Study} scene
 * @returns {Follower}
 */
function drawLargest(scene) {
  return (now) => {
    const rows = largestAt(scene, now)
      .slice(0, 12)
      .map((life) => html("li", {}, tensorButton(life, now), html("b", {}, size(life.bytes))));
    fill(byId("network"), html("ol", { class: "largest" }, rows));
    fill(byId("network-columns"), html("small", {}, "The largest live tensors"));
  };
}

/**
 * "128 × 28 × 28 × 32 values × 4 bytes (f32) = 12,845,056 bytes".
 * @param {Life} life
 */
function workedBytes({ shape, dtype, bytes }) {
  const total = plural(bytes, "byte") + (bytes < 1024 ? "" : ` = ${size(bytes)}`);
  const each = bytes / shape.reduce((product, side) => product * side, 1);
  if (shape.length === 0 || !Number.isInteger(each * 8)) return total;
  const width = each < 1 ? plural(each * 8, "bit") : plural(each, "byte");
  return `${shape.map(count).join(" × ")} values × ${width}${dtype ? ` (${dtype})` : ""} = ${total}`;
}

/**
 * @param {Study} scene
 * @param {Life | undefined} life
 */
function inspect(scene, life) {
  const card = byId("inspector");
  card.hidden = !life;
  if (!life) return;
  /** @param {number} moment */
  const link = (moment) =>
    html("button", { class: "link", "data-moment": moment }, momentName(scene.moments[moment]));
  const lastRead = life.reads.at(-1);
  const renames = new Set(life.writes.map(({ name }) => name).filter((name) => name !== life.name));
  /** @type {[string, Child][]} */
  const facts = [
    ["Shape", life.shape.length > 0 && `[${life.shape.join(", ")}]`],
    ["Bytes", workedBytes(life)],
    ["Made", life.born === undefined ? "before this step" : link(life.born)],
    ["Becomes", renames.size > 0 && `${[...renames].join(", then ")}, in place`],
    ["Last read", lastRead && link(lastRead.moment)],
    ["Freed", life.died === undefined ? "not in this step" : link(life.died)],
    ["Place", life.offset >= 0 && `${life.device}, offset ${count(life.offset)}`],
  ];
  fill(
    card,
    html("button", { id: "close", "aria-label": "Close" }, "×"),
    html("h2", {}, life.name),
    html("span", { class: `key ${life.category}` }, CATEGORIES[life.category]),
    html("p", { class: "why" }, html("b", {}, "Why it lives this long: "), life.why, "."),
    html(
      "dl",
      {},
      facts.flatMap(([name, fact]) => (fact ? [html("dt", {}, name), html("dd", {}, fact)] : [])),
    ),
  );
}
