// Creating and updating elements. Strings become text nodes, never markup.

export const findElement = (selector, parent = document) => parent.querySelector(selector);
export const findElements = (selector, parent = document) => [...parent.querySelectorAll(selector)];

/** Return a new `tag` element with `properties` and `children`. Falsy children other than 0 are omitted. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

/** Return a copy of the element in the template with the id `templateId`. */
export function cloneTemplate(templateId) {
  return document.getElementById(templateId).content.firstElementChild.cloneNode(true);
}

/** Return a row for `table`, with one cell for each of `cells`. A narrow screen shows the cells' labels. */
export function createTableRow(table, cells) {
  const headings = table.tHead.rows[0].cells;
  const row = createElement("tr");
  for (const [index, content] of cells.entries()) {
    const cell = createElement("td", { className: headings[index].className }, content);
    cell.dataset.label = headings[index].textContent;
    row.append(cell);
  }
  return row;
}

/** Set the value of `input` only if it differs, so that the caret and an incomplete date are kept. */
export function setInputValue(input, value) {
  if (input.value !== value) input.value = value;
}

/** By list element: a Map from an item's key to `{ item, element }`. */
const renderedLists = new WeakMap();

/**
 * Make the children of `parent` show `items`. The element of an item that stays is kept, and with it the focus.
 * `create(item)` returns a new element. `update(element, item)` runs after that, and when the item is replaced.
 */
export function renderList(parent, items, { getKey, create, update }) {
  const previousEntries = renderedLists.get(parent) ?? new Map();
  const entries = new Map();
  for (const item of items) {
    const previous = previousEntries.get(getKey(item));
    const element = previous?.element ?? create(item);
    if (previous?.item !== item) update?.(element, item);
    entries.set(getKey(item), { item, element });
  }
  for (const [key, { element }] of previousEntries) {
    if (!entries.has(key)) element.remove();
  }
  let nextChild = parent.firstElementChild;
  for (const { element } of entries.values()) {
    if (element === nextChild) nextChild = element.nextElementSibling;
    else parent.insertBefore(element, nextChild);
  }
  renderedLists.set(parent, entries);
}
