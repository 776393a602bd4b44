// Fills in the page, and answers the pointer and the keyboard.

/** The least that is shown around a failure, in microseconds. */
const CLOSE_UP = 1e6;
/** How many steps of a story fit across the picture. */
const STORY_SPAN = 120;
/** A press that moves further than this many pixels is a drag, and no click. */
const DRAG_MIN = 4;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const canvas = /** @type {HTMLCanvasElement} */ (byId("picture"));
const finder = /** @type {HTMLInputElement} */ (byId("find"));
const list = byId("list");

/** @type {Data} */
const data = JSON.parse(byId("run").textContent);
const run = readRun(data);
const whole = new View(run, []);
let view = whole;
let picture = new Picture(canvas, run, view);

/** @param {number} count */
const counted = (count, noun = "event") =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function drawHeader() {
  const { name, seed, runtime, commit, about, events, messages } = data;
  document.title = `${name}, seed ${seed} · Stormbox`;
  byId("name").textContent = name;
  byId("facts").textContent = [
    `seed ${seed}`,
    runtime,
    `commit ${commit}`,
    counted(events.length),
    counted(messages.length, "message"),
    counted(run.faults.length, "fault"),
  ].join(" · ");
  byId("about").textContent = about;
  byId("verdict").textContent = run.failure ? `FAILED ${run.failure.words}` : "Every promise held.";
  byId("verdict").className = run.failure ? "failure" : "held";
  byId("failure").hidden = !run.failure;
}

function draw() {
  const names = view.followed.map((message) => run.messages[message].name).join(", ");
  const heading = view.isStory ? `The story of ${names}` : "The whole run";
  const step = view.steps.at(view.cursor);
  byId("heading").textContent = heading;
  byId("detail").textContent = step ? `${seconds(step.time, 6)} ${step.lane}: ${step.words}` : "";
  picture = new Picture(canvas, run, view);
  picture.draw();
  drawList(list, view);

  const { steps, isDense } = picture;
  const times = [steps.at(0), steps.at(-1)].flatMap((end) => (end ? [seconds(end.time)] : []));
  const range = [
    `${counted(steps.filter((step) => step !== run.failure).length)} in sight`,
    times.join(" to "),
    isDense && "zoom in for arrows",
    view.isStory && "waits are not to scale",
  ];
  byId("range").textContent = range.filter(Boolean).join(" · ");
  canvas.ariaLabel = `${heading}, on the lanes ${run.lanes.join(", ")}`;
}

/** @param {number} row */
function pointAt(row) {
  view.moveCursor(row);
  scrollToCursor(list, view);
}

/**
 * Points at `step`, in the story of `messages` if there are any.
 * @param {Step} step
 * @param {number[]} messages
 */
function follow(step, messages) {
  if (messages.length > 0 && !messages.some((message) => view.followed.includes(message))) {
    view = new View(run, messages.slice(0, FOLLOWED_MAX));
    view.place(view.positionOf(step), 0.5, STORY_SPAN);
    list.scrollTop = 0;
  }
  pointAt(view.rowOf(step));
}

/** @param {number} row */
function followRow(row) {
  const step = view.steps.at(row);
  if (step) follow(step, step.messages);
}

/** Leaves a story for the same moment of the whole run, or else shows all of that. */
function showWhole() {
  if (view === whole) return whole.fit();
  const step = view.steps[view.cursor];
  view = whole;
  pointAt(step.place);
}

function showFailure() {
  const { failure, faults } = run;
  if (!failure) return;
  view = whole;
  if (failure.messages.length === 0) {
    // With no message to follow, show the run since the last fault.
    const cause = faults.findLast(({ begin }) => begin.place < failure.place)?.begin ?? failure;
    whole.place(failure.time, 0.8, Math.max(1.4 * (failure.time - cause.time), CLOSE_UP));
  }
  follow(failure, failure.messages);
}

/** @param {string} text */
function findMessage(text) {
  const { messages } = run;
  const exact = messages.findIndex(({ name }) => [text, `#${text}`].includes(name));
  // The reports shorten an id to its ends, as in `01a3..23a89b`.
  const parts = text.split("..");
  const place =
    exact >= 0
      ? exact
      : messages.findIndex(({ id, name }) => parts.every((part) => `${name} ${id}`.includes(part)));
  finder.setCustomValidity(place < 0 ? "No message has that name or id." : "");
  if (!finder.reportValidity()) return;
  view = whole;
  follow(messages[place].story[0], [place]);
  list.focus();
}

/** @param {() => void} move */
function moveSight(move) {
  move();
  // The list keeps to the part of the run that the picture shows.
  if (view.shareOfCursor() !== undefined) return;
  const row = view.rowAt(view.left + view.span / 2);
  view.cursor = clamp(row, 0, view.steps.length - 1);
  scrollToCursor(list, view);
}

/** @type {Record<string, () => void>} */
const KEYS = {
  "+": () => view.zoom(2),
  "=": () => view.zoom(2),
  "-": () => view.zoom(0.5),
  0: () => view.fit(),
  ArrowLeft: () => moveSight(() => view.pan(-0.2)),
  ArrowRight: () => moveSight(() => view.pan(0.2)),
  ArrowUp: () => pointAt(view.cursor - 1),
  ArrowDown: () => pointAt(view.cursor + 1),
  PageUp: () => pointAt(view.cursor - 20),
  PageDown: () => pointAt(view.cursor + 20),
  Home: () => pointAt(0),
  End: () => pointAt(Infinity),
  Enter: () => followRow(view.cursor),
  Escape: showWhole,
  f: showFailure,
  F: showFailure,
  "/": () => finder.select(),
};
const BUTTONS = { whole: "Escape", failure: "f", "zoom-in": "+", "zoom-out": "-", fit: "0" };

function listenToKeys() {
  for (const [id, key] of Object.entries(BUTTONS)) {
    byId(id).addEventListener("click", () => {
      KEYS[key]();
      draw();
    });
  }
  finder.addEventListener("input", () => finder.setCustomValidity(""));
  addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, metaKey, altKey } = event;
    const pressesButton = key === "Enter" && target instanceof HTMLButtonElement;
    if (ctrlKey || metaKey || altKey || pressesButton || !Object.hasOwn(KEYS, key)) return;
    if (target !== finder) KEYS[key]();
    else if (key === "Enter") findMessage(finder.value.trim());
    else if (key === "Escape") list.focus();
    else return;
    event.preventDefault();
    draw();
  });
}

function listenToPointer() {
  /** @type {{x: number, isDrag: boolean} | undefined} */
  let press;
  const hitBy = (/** @type {MouseEvent} */ event) =>
    picture.hit({ x: event.offsetX, y: event.offsetY });
  const widthsOf = (/** @type {number} */ pixels) => picture.shareAt(pixels) - picture.shareAt(0);

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    press = { x: event.clientX, isDrag: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!press) {
      const hit = hitBy(event);
      canvas.title = hit?.step.words ?? "";
      canvas.style.cursor = hit ? "pointer" : "";
    } else if (press.isDrag || Math.abs(event.clientX - press.x) > DRAG_MIN) {
      const share = widthsOf(press.x - event.clientX);
      press = { x: event.clientX, isDrag: true };
      moveSight(() => view.pan(share));
      draw();
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    const hit = press && !press.isDrag && hitBy(event);
    if (hit) follow(hit.step, hit.messages);
    draw();
  });
  canvas.addEventListener("lostpointercapture", () => (press = undefined));
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    moveSight(() => {
      view.zoom(2 ** (-event.deltaY / 200), clamp(picture.shareAt(event.offsetX), 0, 1));
      view.pan(widthsOf(event.deltaX));
    });
    draw();
  });
  byId("rows").addEventListener("pointerup", (event) => {
    if (event.button === 0) followRow(rowUnder(list, event.clientY));
    draw();
  });
  list.addEventListener("scroll", () => drawList(list, view));
}

drawHeader();
showFailure();
draw();
listenToKeys();
listenToPointer();
new ResizeObserver(draw).observe(canvas);
