// Elements and numbers. Text only ever becomes a text node, so users' names and keys are never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {(Child | Child[])[]} Children */
/** @typedef {Record<string, string | number | boolean>} Attributes */

/** @type {(element: Element, attributes: Attributes, children: Children) => Element} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children.flat()) {
    if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/** @type {(tag: string, attributes: Attributes, ...children: Children) => Element} */
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Attributes, ...children: Children) => Element} */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Replaces an element's children if they differ, so that focus and selected text survive a refresh.
 * @type {(id: string, ...children: Children) => void}
 */
export function put(id, ...children) {
  const fresh = html("div", {}, ...children);
  if (fresh.innerHTML !== byId(id).innerHTML) byId(id).replaceChildren(...fresh.childNodes);
}

/** @param {number} number */
export const count = (number) => Math.round(number).toLocaleString("en-US");

/** @type {(number: number, noun: string) => string} */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} perSecond */
export const rate = (perSecond) => `${compact.format(Math.round(perSecond * 10) / 10)}/s`;

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), 4);
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

/**
 * The first `textColumns` are set to the left, and the others, as numbers, to the right.
 * @type {(titles: string[], textColumns: number, rows: Child[][], whenEmpty: string) => Element}
 */
export function table(titles, textColumns, rows, whenEmpty) {
  if (rows.length === 0) return html("p", { class: "quiet" }, whenEmpty);
  /** @type {(tag: string, cells: Child[]) => Element} */
  const line = (tag, cells) =>
    html(
      "tr",
      {},
      cells.map((cell, column) => html(tag, column < textColumns ? { class: "text" } : {}, cell)),
    );
  return html(
    "table",
    {},
    line("th", titles),
    rows.map((cells) => line("td", cells)),
  );
}
