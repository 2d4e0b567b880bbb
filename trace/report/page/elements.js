// Building elements. Text only ever enters the page as text nodes.

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {(element: Element, child: Child) => void} */
function append(element, child) {
  if (Array.isArray(child)) for (const each of child) append(element, each);
  else if (child) element.append(child);
}

/** @type {<T extends Element>(element: T, ...children: Child[]) => T} */
function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
  return element;
}

/**
 * Fills an element, and hides the section around it if there is nothing to show.
 * @type {(id: string, ...children: Child[]) => void}
 */
function fillSection(id, ...children) {
  const element = fill(byId(id), children);
  element.closest("section")?.toggleAttribute("hidden", !element.hasChildNodes());
}

/** @type {<T extends Element>(element: T, attributes: Attributes) => T} */
function configured(element, attributes) {
  for (const [key, value] of Object.entries(attributes))
    if (value !== undefined) element.setAttribute(key, String(value));
  return element;
}

/** @type {(kind: string, attributes?: Attributes, ...children: Child[]) => HTMLElement} */
const html = (kind, attributes = {}, ...children) =>
  fill(configured(document.createElement(kind), attributes), children);

/**
 * An element around each of `contents` that is not falsy.
 * @type {(kind: string, contents: Child[]) => Child}
 */
const each = (kind, contents) => contents.map((content) => content && html(kind, {}, content));

/** @param {Child} words */
const strong = (words) => html("strong", {}, words);

/** @param {number} bytes */
const boldSize = (bytes) => html("b", { title: plural(bytes, "byte") }, size(bytes));

/** @type {(attributes: Attributes, words: string) => HTMLElement} */
const link = (attributes, words) => html("button", { class: "link", ...attributes }, words);

/**
 * The rows of a <dl>, for the facts that are known.
 * @type {(facts: [string, Child][]) => Child}
 */
const factRows = (facts) =>
  facts.map(([name, fact]) => fact && [html("dt", {}, name), html("dd", {}, fact)]);

/**
 * "a, b and c".
 * @type {(items: Child[]) => Child[]}
 */
const listed = (items) =>
  items.flatMap((item, i) => [i > 0 && (i === items.length - 1 ? " and " : ", "), item]);
