// Lists the steps of a view beside the picture. Only the rows in sight exist.

const ROW_HEIGHT = 22;

/**
 * @param {HTMLElement} list
 * @param {View} view
 */
function drawList(list, view) {
  const rows = /** @type {HTMLElement} */ (list.firstElementChild);
  rows.style.height = `${view.steps.length * ROW_HEIGHT}px`;
  const first = Math.floor(list.scrollTop / ROW_HEIGHT);
  const steps = view.steps.slice(first, first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1);
  rows.replaceChildren(...steps.map((step, index) => rowElement(view, step, first + index)));
  list.setAttribute("aria-activedescendant", `row-${view.cursor}`);
}

/**
 * @param {View} view
 * @param {Step} step
 * @param {number} row
 */
function rowElement(view, step, row) {
  const element = Object.assign(document.createElement("div"), {
    id: `row-${row}`,
    className: toneOf(step),
    role: "option",
    title: step.words,
    ariaSelected: String(row === view.cursor),
    ariaPosInSet: String(row + 1),
    ariaSetSize: String(view.steps.length),
  });
  element.style.cssText = `top: ${row * ROW_HEIGHT}px; line-height: ${ROW_HEIGHT}px`;
  for (const textContent of [seconds(step.time), step.lane, step.words]) {
    element.append(Object.assign(document.createElement("span"), { textContent }));
  }
  return element;
}

/**
 * @param {HTMLElement} list
 * @param {number} clientY
 */
function rowUnder(list, clientY) {
  return Math.floor((clientY - list.getBoundingClientRect().top + list.scrollTop) / ROW_HEIGHT);
}

/**
 * @param {HTMLElement} list
 * @param {View} view
 */
function scrollToCursor(list, view) {
  // The list must have this view's length before it can scroll within it.
  drawList(list, view);
  const [top, margin] = [view.cursor * ROW_HEIGHT, 4 * ROW_HEIGHT];
  list.scrollTop = clamp(list.scrollTop, top + margin - list.clientHeight, top - margin);
}
