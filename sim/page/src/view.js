// Which steps are shown, where each lies along the axis, and which part of the axis is in sight.

/** The narrowest sight of the whole run, in microseconds, and of a story, in steps. */
const SPAN_MIN = { whole: 100, story: 2 };

/** A failure may concern thousands of messages. The first few tell its story. */
const FOLLOWED_MAX = 4;

class View {
  /**
   * @param {Run} run
   * @param {number[]} followed The messages whose story is shown; none for the whole run.
   */
  constructor(run, followed) {
    this.followed = followed;
    this.isStory = followed.length > 0;
    this.steps = this.isStory ? storyOf(run, followed) : run.steps;
    this.positions = this.isStory ? paced(this.steps) : this.steps.map((step) => step.time);
    this.arrows = run.arrows.filter(({ message }) => !this.isStory || followed.includes(message));
    this.faults = run.faults.filter(({ begin }) => this.steps[this.rowOf(begin)] === begin);
    /** The row of the step that the list and the picture point at. */
    this.cursor = 0;
    const length = Math.max(this.positions.at(-1) ?? 0, this.spanMin());
    this.ends = { left: -0.06 * length, right: 1.06 * length };
    this.left = this.ends.left;
    this.span = this.ends.right - this.ends.left;
  }

  spanMin() {
    return this.isStory ? SPAN_MIN.story : SPAN_MIN.whole;
  }

  /**
   * The row of `step`, or of the first one after it that is shown.
   * @param {Step} step
   */
  rowOf(step) {
    if (!this.isStory) return step.place;
    return firstThat(this.steps.length, (row) => this.steps[row].place >= step.place);
  }

  /** @param {Step | undefined} step */
  positionOf(step) {
    return (step && this.positions[this.rowOf(step)]) ?? this.ends.right;
  }

  /**
   * The first row at or after `position`.
   * @param {number} position
   */
  rowAt(position) {
    return firstThat(this.positions.length, (row) => this.positions[row] >= position);
  }

  /**
   * Puts `position` at `share` of the picture's width, as far as the ends of the axis allow.
   * @param {number} position
   */
  place(position, share = 0.5, span = this.span) {
    const { left, right } = this.ends;
    this.span = clamp(span, this.spanMin(), right - left);
    this.left = clamp(position - share * this.span, left, right - this.span);
  }

  /** @param {number} factor */
  zoom(factor, share = this.shareOfCursor() ?? 0.5) {
    this.place(this.left + share * this.span, share, this.span / factor);
  }

  /** @param {number} share */
  pan(share) {
    this.place(this.left + share * this.span, 0);
  }

  fit() {
    this.place(this.ends.left, 0, Infinity);
  }

  /** @param {number} row */
  moveCursor(row) {
    if (this.steps.length === 0) return;
    this.cursor = clamp(row, 0, this.steps.length - 1);
    if (this.shareOfCursor() === undefined) this.place(this.positions[this.cursor]);
  }

  /** How far across the picture the cursor is, if it is in sight. */
  shareOfCursor() {
    const share = (this.positions[this.cursor] - this.left) / this.span;
    return share >= 0 && share <= 1 ? share : undefined;
  }
}

/**
 * The steps of some messages, with what befell their processes and the servers meanwhile.
 * @param {Run} run
 * @param {number[]} followed
 */
function storyOf(run, followed) {
  const story = new Set(followed.flatMap((message) => run.messages[message].story));
  const own = [...story].sort(byPlace);
  const [first, last] = [own[0].place, own[own.length - 1].place];
  const lanes = new Set(["database", "broker", ...own.map((step) => step.lane)]);
  for (const { begin, end } of run.faults) {
    if (!lanes.has(begin.lane) || begin.place > last || (end && end.place < first)) continue;
    story.add(begin);
    if (end && end.place < last) story.add(end);
  }
  for (const step of run.steps.slice(first, last)) {
    const isUpheaval =
      ["started", "stopped", "fenced"].includes(step.kind) || step.fields.taken_over;
    if (isUpheaval && lanes.has(step.lane)) story.add(step);
  }
  const { failure } = run;
  const isMeanwhile = failure && failure.place > first && failure.time <= run.steps[last].time;
  if (isMeanwhile && failure.messages.length === 0) story.add(failure);
  return [...story].sort(byPlace);
}

/**
 * Steps lie microseconds or minutes apart. So that all can be seen at once, the room between two
 * grows with the logarithm of the wait.
 * @param {Step[]} steps
 */
function paced(steps) {
  let position = -1;
  return steps.map((step, row) => {
    const milliseconds = (step.time - steps[Math.max(row - 1, 0)].time) / 1000;
    return (position += 1 + Math.log10(1 + milliseconds));
  });
}

/**
 * @param {Step} a
 * @param {Step} b
 */
function byPlace(a, b) {
  return a.place - b.place;
}

/**
 * The first of `0..count` that passes `test`, after which all do; or `count`.
 * @param {number} count
 * @param {(index: number) => boolean} test
 */
function firstThat(count, test) {
  let [low, high] = [0, count];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (test(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}
