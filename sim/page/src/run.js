// Reads the run that `sim/src/report/html.rs` put into the page: its lanes, stories and faults.

/**
 * @typedef {object} Data Times are in microseconds, and a message is its place in `messages`.
 * @property {string} name
 * @property {string} about
 * @property {string} seed
 * @property {string} runtime
 * @property {string} commit
 * @property {[id: string, name: string][]} messages
 * @property {[time: number, by: string, what: What, words: string, messages: number[]][]} events
 * @property {{broken: string, text: string, time: number, messages: number[]} | null} failure
 *
 * @typedef {string | Record<string, Fields>} What An event, as a history file has it.
 * @typedef {{tx?: number, consumer?: string | null, outcome?: string, taken_over?: boolean,
 *   number?: number, kind?: string, process?: string | null, topic?: string | null,
 *   momentary?: boolean}} Fields
 *
 * @typedef {object} Step One event, or the failure.
 * @property {number} place Its place among the run's steps.
 * @property {number} time
 * @property {string} lane
 * @property {string} kind
 * @property {Fields} fields
 * @property {string} words
 * @property {number[]} messages
 *
 * @typedef {{id: string, name: string, story: Step[]}} Message
 * @typedef {{from: Step, to: Step, message: number}} Arrow
 * @typedef {{begin: Step, end: Step | undefined}} Fault
 * @typedef {ReturnType<typeof readRun>} Run
 */

/** The lane of what belongs to no process or server. */
const RUN_LANE = "run";

/** Lanes go down the page in the order in which a message travels. `*` is the consumers. */
const ROLES = ["app", "database", "relay", "broker", "*", "operator", RUN_LANE];

/** @param {Data} data */
function readRun(data) {
  /** @type {Step[]} */
  const steps = data.events.map(([time, by, what, words, messages]) => {
    const [kind, fields] = typeof what === "string" ? [what, {}] : Object.entries(what)[0];
    const lane = kind === "fault" ? laneOfFault(fields) : by;
    return { place: 0, time, lane, kind, fields, words, messages };
  });
  const failure = data.failure && insertFailure(steps, data.failure);
  /** @type {Message[]} */
  const messages = data.messages.map(([id, name]) => ({ id, name, story: [] }));
  steps.forEach((step, place) => {
    step.place = place;
    new Set(step.messages).forEach((message) => messages[message].story.push(step));
  });
  const faults = faultsOf(steps);
  const arrows = messages.flatMap(({ story }, message) => arrowsOf(story, message));
  return { steps, failure, messages, faults, arrows, lanes: lanesOf(steps) };
}

/**
 * A server's fault may name the process whose call set it off, but belongs to the server.
 * @param {Fields} fault
 */
function laneOfFault({ kind = "", process, topic }) {
  if (kind.startsWith("database")) return "database";
  if (kind.startsWith("broker") || kind === "rebalance" || topic) return "broker";
  return process ?? RUN_LANE;
}

/**
 * @param {Step[]} steps
 * @param {NonNullable<Data["failure"]>} failure
 * @returns {Step}
 */
function insertFailure(steps, { broken, text, time, messages }) {
  const step = {
    place: 0,
    // What is found only once the run is over has no time of its own.
    time: Number.isSafeInteger(time) ? time : (steps.at(-1)?.time ?? 0),
    lane: RUN_LANE,
    kind: "failure",
    fields: { kind: broken },
    words: `${broken}: ${text}`,
    messages,
  };
  steps.splice(steps.findLastIndex((other) => other.time <= step.time) + 1, 0, step);
  return step;
}

/**
 * Pairs each fault with its end, which moves to the fault's lane.
 * @param {Step[]} steps
 */
function faultsOf(steps) {
  /** @type {Map<number | undefined, Fault>} */
  const faults = new Map();
  for (const step of steps) {
    const { number, momentary } = step.fields;
    if (step.kind === "fault")
      faults.set(number, { begin: step, end: momentary ? step : undefined });
    const fault = step.kind === "recovered" && faults.get(number);
    if (fault) [fault.end, step.lane] = [step, fault.begin.lane];
  }
  return [...faults.values()];
}

/** @param {Step[]} steps */
function lanesOf(steps) {
  /** @param {string} lane */
  const rank = (lane) => {
    const role = lane.replace(/-\d+$/, "");
    return ROLES.indexOf(ROLES.includes(role) ? role : "*");
  };
  const lanes = new Set(["database", "broker", RUN_LANE, ...steps.map((step) => step.lane)]);
  return [...lanes].sort(
    (a, b) => rank(a) - rank(b) || a.localeCompare(b, "en", { numeric: true }),
  );
}

/**
 * A history does not say which copy of a message a step saw, so each step is joined to the latest
 * one that could have led to it.
 * @param {Step[]} story
 * @param {number} message
 */
function arrowsOf(story, message) {
  /** @type {Map<string, Step>} */
  const latest = new Map();
  /** @type {Arrow[]} */
  const arrows = [];
  for (const to of story) {
    const { after, as } = linksOf(to, latest);
    const from = after.map((link) => latest.get(link)).find(Boolean);
    if (from) arrows.push({ from, to, message });
    as.forEach((link) => latest.set(link, to));
  }
  return arrows;
}

/**
 * What a step may come `after`, likeliest first, and what it counts `as` for later steps.
 * @param {Step} step
 * @param {Map<string, Step>} latest
 * @returns {{after: string[], as: string[]}}
 */
function linksOf({ kind, lane, fields: { tx, consumer, outcome } }, latest) {
  const [transaction, inbox] = [`transaction ${tx}`, `inbox ${consumer}`];
  const [sent, attempt] = [`sent by ${lane}`, `handled by ${lane}`];
  switch (kind) {
    case "enqueue":
      return { after: [], as: [transaction, "outbox"] };
    case "committed": {
      const isEnqueued = latest.get(transaction)?.kind === "enqueue";
      return { after: [transaction], as: isEnqueued ? ["outbox"] : [] };
    }
    case "rolled-back":
      return { after: [transaction], as: [] };
    case "sending":
      return { after: ["outbox"], as: ["sent", sent] };
    case "arrived":
      return { after: ["sent"], as: ["broker"] };
    case "admitted":
      return { after: ["broker"], as: outcome === "repeat" ? [] : [inbox] };
    case "handling":
      return { after: [inbox, "broker"], as: [transaction, attempt] };
    case "failed":
      return { after: [consumer ? attempt : sent], as: [] };
    default:
      return { after: [], as: [] };
  }
}

/**
 * The class of a step, which gives its mark in the picture and its colour in the list.
 * @param {Step} step
 */
function toneOf({ kind, fields: { outcome }, messages }) {
  if (kind === "failure") return "failure";
  if (kind === "fault" || kind === "recovered") return "fault";
  const isSetback = ["failed", "rolled-back", "parked", "fenced", "remaining"].includes(kind);
  if (isSetback || (outcome && outcome !== "new")) return "setback";
  return messages.length > 0 ? "step" : "other";
}

/** @param {number} time */
function seconds(time, digits = 3) {
  const unit = 10 ** (6 - digits);
  return `${((Math.floor(time / unit) * unit) / 1e6).toFixed(digits)}s`;
}
