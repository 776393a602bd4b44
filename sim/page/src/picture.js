// Draws the part of a view that is in sight, and finds what lies under the pointer.

const GUTTER = 116;
const AXIS_HEIGHT = 46;
const LANE_HEIGHT_MIN = 40;
const LINE_HEIGHT = 15;
const LABEL_WIDTH_MAX = 190;
/** How far from a mark or an arrow a click still hits it, in pixels. */
const REACH = 8;
/** With more steps in sight, only their density is drawn. */
const MARKS_MAX = 5000;
/** With more steps in sight, there is no room for their words. */
const LABELS_MAX = 150;
const FONT = "12px system-ui, sans-serif";
const MESSAGE_COLOURS = ["#2563eb", "#0d9488", "#7c3aed", "#0369a1", "#4d7c0f", "#a21caf"];

/** @typedef {{x: number, y: number}} Point */

class Picture {
  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Run} run
   * @param {View} view
   */
  constructor(canvas, run, view) {
    canvas.style.minHeight = `${AXIS_HEIGHT + run.lanes.length * LANE_HEIGHT_MIN}px`;
    this.canvas = canvas;
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.run = run;
    this.view = view;
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    this.laneHeight = (this.height - AXIS_HEIGHT) / run.lanes.length;
    this.laneYs = new Map(
      run.lanes.map((lane, index) => [lane, AXIS_HEIGHT + (index + 0.5) * this.laneHeight]),
    );
    this.steps = view.steps.slice(view.rowAt(view.left), view.rowAt(view.left + view.span));
    this.isDense = this.steps.length > MARKS_MAX;
    this.arrows = (this.isDense ? [] : view.arrows).filter(
      ({ from, to }) => this.xOf(to) >= GUTTER && this.xOf(from) <= this.width,
    );
    this.theme = getComputedStyle(canvas);
    /** @type {Map<number, [number, number][]>} What the labels take up of each line of text. */
    this.taken = new Map();
  }

  /** @param {number} x */
  shareAt(x) {
    return (x - GUTTER) / (this.width - GUTTER);
  }

  /** @param {number} position */
  xAt(position) {
    return GUTTER + ((position - this.view.left) / this.view.span) * (this.width - GUTTER);
  }

  /** @param {Step | undefined} step */
  xOf(step) {
    return this.xAt(this.view.positionOf(step));
  }

  /** @param {Step} step */
  pointOf(step) {
    return { x: this.xOf(step), y: this.laneYs.get(step.lane) ?? 0 };
  }

  /**
   * The mark, or else the arrow, that is nearest to `point` and within reach.
   * @param {Point} point
   * @returns {{step: Step, messages: number[]} | undefined}
   */
  hit(point) {
    if (point.x < GUTTER) return undefined;
    const step = nearest(this.steps, (step) => {
      const distance = distanceToLine(point, this.pointOf(step), this.pointOf(step));
      // Among marks that overlap, a click is meant for a message.
      return distance + (step.messages.length > 0 ? 0 : REACH / 2);
    });
    if (step) return { step, messages: step.messages };
    const arrow = nearest(this.arrows, ({ from, to }) =>
      distanceToLine(point, this.pointOf(from), this.pointOf(to)),
    );
    return arrow && { step: arrow.to, messages: [arrow.message] };
  }

  draw() {
    const { canvas, pen, view } = this;
    canvas.width = this.width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = FONT;
    pen.textBaseline = "middle";
    this.drawLanes();
    pen.beginPath();
    pen.rect(GUTTER, 0, this.width, this.height);
    pen.clip();
    this.drawAxis();
    view.faults.forEach((fault) => this.drawFault(fault));
    this.drawFailure();
    this.arrows.forEach((arrow) => this.drawArrow(arrow));
    if (this.isDense) this.drawDensity();
    else this.steps.forEach((step) => this.drawMark(step));
    view.faults.forEach((fault) => this.labelFault(fault));
    if (!view.isStory) this.drawVictims();
    if (this.steps.length <= LABELS_MAX) this.drawLabels();
    this.drawCursor();
  }

  /** @param {string} name A colour of the style sheet, or any other as `#rrggbb`. */
  ink(name, alpha = 1) {
    const colour = name.startsWith("#") ? name : this.theme.getPropertyValue(`--${name}`);
    this.pen.fillStyle = this.pen.strokeStyle = colour;
    this.pen.globalAlpha = alpha;
  }

  /** @param {number} message */
  colourOf(message) {
    const { followed, isStory } = this.view;
    if (!isStory && this.run.failure?.messages.includes(message)) return "failure";
    return MESSAGE_COLOURS[
      (isStory ? followed.indexOf(message) : message) % MESSAGE_COLOURS.length
    ];
  }

  drawLanes() {
    const { pen, laneHeight, width } = this;
    [...this.laneYs].forEach(([lane, y], index) => {
      this.ink(index % 2 === 0 ? "paper" : "stripe");
      pen.fillRect(0, y - laneHeight / 2, width, laneHeight);
      this.ink("rule");
      pen.fillRect(GUTTER, Math.round(y) - 0.5, width, 1);
      this.ink("text");
      pen.fillText(lane, 16, y, GUTTER - 24);
    });
  }

  drawAxis() {
    for (const { x, text } of this.view.isStory ? this.ticksAtSteps() : this.roundTicks()) {
      this.ink("rule", 0.5);
      this.pen.fillRect(Math.round(x) - 0.5, AXIS_HEIGHT - 4, 1, this.height);
      this.ink("other");
      const half = this.pen.measureText(text).width / 2;
      const fits = x - half >= GUTTER && x + half <= this.width;
      if (fits) this.pen.fillText(text, x - half, AXIS_HEIGHT - 12);
    }
  }

  ticksAtSteps() {
    let last = { x: -Infinity, text: "" };
    return this.steps.flatMap((step) => {
      const tick = { x: this.xOf(step), text: seconds(step.time) };
      return tick.x - last.x > 64 && tick.text !== last.text ? [(last = tick)] : [];
    });
  }

  roundTicks() {
    const { left, span } = this.view;
    const least = (span * 90) / Math.max(this.width - GUTTER, 1);
    const power = Math.max(Math.floor(Math.log10(least)), 0);
    const gap = ([1, 2, 5].find((factor) => factor * 10 ** power >= least) ?? 10) * 10 ** power;
    const digits = Math.max(6 - Math.floor(Math.log10(gap)), 0);
    const ticks = [];
    for (let time = Math.max(Math.ceil(left / gap), 0) * gap; time < left + span; time += gap) {
      ticks.push({ x: this.xAt(time), text: seconds(time, digits) });
    }
    return ticks;
  }

  /** @param {Fault} fault */
  drawFault({ begin, end }) {
    const { x, y } = this.pointOf(begin);
    const [left, right] = [Math.max(x, GUTTER), Math.min(this.xOf(end), this.width)];
    if (right < left) return;
    const [top, height] = [y - this.laneHeight / 2 + 2, this.laneHeight - 4];
    this.ink("fault", 0.16);
    this.pen.fillRect(left, top, right - left, height);
    this.ink("fault");
    this.pen.fillRect(x - 1, top, 2, height);
  }

  /** @param {Fault} fault */
  labelFault({ begin, end }) {
    const { x, y } = this.pointOf(begin);
    if (x > this.width || this.xOf(end) < GUTTER) return;
    const edge = this.laneHeight / 2 - 11;
    this.label(begin.words, "fault", Math.max(x, GUTTER) + 5, [y - edge, y + edge], Infinity);
  }

  /** Points out the messages that the failure names, however crowded the picture is. */
  drawVictims() {
    for (const message of this.run.failure?.messages.slice(0, FOLLOWED_MAX) ?? []) {
      const { name, story } = this.run.messages[message];
      story.forEach((step) => this.drawMark(step, 4));
      const { x, y } = this.pointOf(story[0]);
      if (x < GUTTER || x > this.width) continue;
      this.label(name, "failure", x - 4, [y + LINE_HEIGHT, y - LINE_HEIGHT], LABEL_WIDTH_MAX);
    }
  }

  drawFailure() {
    const { pen, run, view } = this;
    if (!run.failure || view.steps[view.rowOf(run.failure)] !== run.failure) return;
    const x = this.xOf(run.failure);
    const text = `broken: ${run.failure.fields.kind}`;
    const flag = x < GUTTER ? `← ${text}` : x > this.width ? `${text} →` : text;
    const width = pen.measureText(flag).width + 16;
    const left = clamp(x - width / 2, GUTTER, this.width - width - 2);
    this.ink("failure");
    pen.fillRect(x - 1, AXIS_HEIGHT - 4, 2, this.height);
    pen.fillRect(left, 4, width, 19);
    this.ink("paper");
    pen.fillText(flag, left + 8, 14);
  }

  /** @param {Arrow} arrow */
  drawArrow({ from, to, message }) {
    const { pen } = this;
    const [start, end] = [this.pointOf(from), this.pointOf(to)];
    const colour = this.colourOf(message);
    const isBold = this.view.isStory || colour === "failure";
    this.ink(colour, isBold ? 1 : clamp(150 / this.arrows.length, 0.2, 0.75));
    pen.lineWidth = isBold ? 1.6 : 1;
    pen.beginPath();
    pen.moveTo(start.x, start.y);
    pen.lineTo(end.x, end.y);
    pen.stroke();
    if (Math.hypot(end.x - start.x, end.y - start.y) < 20) return;
    const angle = Math.atan2(end.y - start.y, end.x - start.x);
    const [along, across] = [Math.cos(angle), Math.sin(angle)];
    const size = isBold ? 4 : 2.5;
    pen.beginPath();
    for (const [back, aside] of [
      [1, 0],
      [3.4, 1],
      [3.4, -1],
    ]) {
      pen.lineTo(
        end.x - size * (back * along + aside * across),
        end.y - size * (back * across - aside * along),
      );
    }
    pen.fill();
  }

  /** @param {Step} step */
  drawMark(step, radius = this.steps.length <= LABELS_MAX ? 4 : 2) {
    const { pen, view } = this;
    const [{ x, y }, tone] = [this.pointOf(step), toneOf(step)];
    const message = step.messages.find((one) => !view.isStory || view.followed.includes(one));
    this.ink(tone === "step" ? this.colourOf(message ?? 0) : tone);
    pen.beginPath();
    if (tone === "other") {
      pen.rect(x - 0.75, y - radius - 1, 1.5, 2 * radius + 2);
    } else if (tone === "setback") {
      const reach = radius + 2;
      pen.moveTo(x - reach, y);
      pen.lineTo(x, y - reach);
      pen.lineTo(x + reach, y);
      pen.lineTo(x, y + reach);
    } else {
      pen.arc(x, y, radius, 0, 2 * Math.PI);
    }
    pen.fill();
  }

  /** One bar for each lane and column of two pixels, as tall as its steps are many. */
  drawDensity() {
    const columns = Math.ceil(this.width / 2) + 1;
    const lanes = new Map(this.run.lanes.map((lane) => [lane, new Uint32Array(columns)]));
    let most = 1;
    for (const step of this.steps) {
      const counts = lanes.get(step.lane);
      if (counts) most = Math.max(most, ++counts[this.xOf(step) >> 1]);
    }
    this.ink("step", 0.7);
    for (const [lane, y] of this.laneYs) {
      lanes.get(lane)?.forEach((count, column) => {
        const height = Math.sqrt(count / most) * this.laneHeight * 0.55;
        if (count > 0) this.pen.fillRect(2 * column, y - height / 2, 2, height);
      });
    }
  }

  drawLabels() {
    const lines = Math.max(Math.floor(this.laneHeight / 2 / LINE_HEIGHT - 0.5), 1);
    const offsets = Array.from({ length: lines }, (_, line) => (line + 1) * LINE_HEIGHT);
    const isCrowded = this.steps.length > LABELS_MAX / 3;
    const steps = this.steps.filter((step) => urgencyOf(step) > (isCrowded ? 1 : 0));
    for (const step of steps.sort((a, b) => urgencyOf(b) - urgencyOf(a))) {
      const [{ x, y }, tone] = [this.pointOf(step), toneOf(step)];
      const ys = offsets.flatMap((offset) => [y - offset, y + offset]);
      this.label(step.words, tone === "step" ? "text" : tone, x - 4, ys, LABEL_WIDTH_MAX);
    }
  }

  /**
   * Writes `words` on the first of the lines `ys` that has room for them, if one has.
   * @param {string} words
   * @param {string} colour
   * @param {number} x
   * @param {number[]} ys
   * @param {number} widthMax
   */
  label(words, colour, x, ys, widthMax) {
    const { pen } = this;
    const full = pen.measureText(words).width;
    const kept = Math.floor((words.length * widthMax) / full);
    const text = full > widthMax ? `${words.slice(0, kept - 1)}…` : words;
    const width = pen.measureText(text).width;
    const left = x + width < this.width ? x : Math.max(x + 8 - width, GUTTER);
    const y = ys.find((y) =>
      [...this.taken].every(
        ([line, spans]) =>
          Math.abs(line - y) >= LINE_HEIGHT - 2 ||
          spans.every(([from, to]) => to + 6 < left || from - 6 > left + width),
      ),
    );
    if (y === undefined) return;
    this.taken.set(y, [...(this.taken.get(y) ?? []), [left, left + width]]);
    this.ink("paper", 0.7);
    pen.lineWidth = 3;
    pen.lineJoin = "round";
    pen.strokeText(text, left, y);
    this.ink(colour);
    pen.fillText(text, left, y);
  }

  drawCursor() {
    const step = this.view.steps.at(this.view.cursor);
    if (!step) return;
    const { x, y } = this.pointOf(step);
    this.ink("text");
    this.pen.lineWidth = 1.5;
    this.pen.beginPath();
    this.pen.arc(x, y, 8, 0, 2 * Math.PI);
    this.pen.stroke();
  }
}

/**
 * How much a step deserves a label, where there is no room for all. At 0 it never gets one.
 * @param {Step} step
 */
function urgencyOf(step) {
  const tone = toneOf(step);
  if (tone === "setback" || step.fields.taken_over) return 3;
  if (["committing", "confirmed", "peak"].includes(step.kind)) return 0;
  return tone === "step" ? 2 : tone === "other" ? 1 : 0;
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} distanceTo
 */
function nearest(items, distanceTo) {
  let [best, least] = [/** @type {T | undefined} */ (undefined), REACH];
  for (const item of items) {
    const distance = distanceTo(item);
    if (distance < least) [best, least] = [item, distance];
  }
  return best;
}

/**
 * @param {Point} point
 * @param {Point} start
 * @param {Point} end
 */
function distanceToLine({ x, y }, start, end) {
  const [width, height] = [end.x - start.x, end.y - start.y];
  const along = ((x - start.x) * width + (y - start.y) * height) / (width ** 2 + height ** 2 || 1);
  const share = clamp(along, 0, 1);
  return Math.hypot(start.x + share * width - x, start.y + share * height - y);
}
