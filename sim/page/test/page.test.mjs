import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { PAGES, launch, open } from "./browser.mjs";

/** @typedef {import("playwright-core").Page} Page */

/**
 * A test of one page, which must also raise no error and ask for no other file.
 * @param {string} name
 * @param {string} claim
 * @param {(page: Page) => Promise<void>} body
 */
function on(name, claim, body) {
  test(`${name}: ${claim}`, async (context) => {
    const browser = await launch();
    context.after(() => browser.close());
    const { page, troubles } = await open(browser, name);
    await body(page);
    assert.deepEqual(troubles, []);
  });
}

/** @type {(page: Page, selector: string) => Promise<string>} */
const text = async (page, selector) => (await page.textContent(selector)) ?? "";

/** @type {(page: Page) => Promise<string[]>} */
const listed = (page) => page.locator("[role=option] span:last-child").allTextContents();

/** @type {(page: Page) => Promise<number>} */
const inSight = async (page) => parseInt((await text(page, "#range")).replaceAll(",", ""));

/** @type {(page: Page) => Promise<{left: number, span: number}>} */
const sight = (page) => page.evaluate(() => ({ left: view.left, span: view.span }));

/** @type {(page: Page, ...keys: string[]) => Promise<void>} */
async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

/**
 * The colour that the picture has at a point.
 * @type {(page: Page, point: Point) => Promise<number[]>}
 */
const colourAt = (page, point) =>
  page.evaluate(({ x, y }) => [...picture.pen.getImageData(x, y, 1, 1).data.slice(0, 3)], point);

/**
 * Clicks an arrow between two lanes, away from any mark, and returns the name of its message.
 * @param {Page} page
 */
async function clickArrow(page) {
  const { name, position } = await page.evaluate(() => {
    const arrows = picture.arrows.filter(({ to }) => to.kind === "sending");
    const { from, to, message } = arrows[arrows.length >> 1];
    const [start, end] = [picture.pointOf(from), picture.pointOf(to)];
    const share = picture.laneHeight / 2 / (end.y - start.y);
    const position = {
      x: start.x + share * (end.x - start.x),
      y: start.y + picture.laneHeight / 2,
    };
    return { name: run.messages[message].name, position };
  });
  await page.click("canvas", { position });
  return name;
}

on("dual-write", "opens on the story of the lost message", async (page) => {
  const verdict = await text(page, "#verdict");
  const name = verdict.match(/^FAILED no-loss: .*(#\d+)/)?.[1];
  assert.equal(await text(page, "#heading"), `The story of ${name}`);
  const rows = await listed(page);
  assert.ok(rows.includes(`commit ${name}`));
  assert.ok(rows.some((row) => row.startsWith("crash app-0")));
  assert.ok(!rows.includes(`has ${name}`));
  assert.match(await text(page, "[aria-selected=true]"), /no-loss/);
});

on("no-deduplication", "draws both ways of a repeat, its fault and the failure", async (page) => {
  const { lanes, hops, fault, failure } = await page.evaluate(() => {
    const { x, y } = picture.pointOf(run.faults[0].begin);
    return {
      lanes: run.lanes.join(" "),
      hops: picture.arrows.map(({ from, to }) => `${from.kind} > ${to.kind}`),
      fault: { x: x + 6, y: y + picture.laneHeight / 2 - 4 },
      failure: { x: picture.xOf(run.failure ?? undefined), y: 50 },
    };
  });
  assert.equal(lanes, "app-0 database relay-0 relay-1 broker statements-0 run");
  const way = [
    "committed > sending",
    "sending > arrived",
    "arrived > admitted",
    "admitted > handling",
    "handling > committed",
  ];
  assert.deepEqual(hops, ["enqueue > committed", ...way, ...way]);
  const [red, , blue] = await colourAt(page, fault);
  assert.ok(red - blue > 15, "the fault's span is amber");
  assert.deepEqual(await colourAt(page, failure), [0xcf, 0x22, 0x2e]);
});

on("no-fence", "opens on a failure that names no message, with its fault", async (page) => {
  assert.equal(await text(page, "#heading"), "The whole run");
  assert.match(await text(page, "[aria-selected=true]"), /fenced: relay-\d wrote/);
  const kinds = await page.evaluate(() => picture.steps.map((step) => step.kind));
  assert.ok(kinds.includes("fault") && kinds.includes("failure") && !kinds.includes("limits"));
});

on("paused-owner", "a click on an arrow follows its message alone", async (page) => {
  assert.equal(await text(page, "#verdict"), "Every promise held.");
  assert.ok(await page.isHidden("#failure"));
  await press(page, "/", "1", "Enter", "Escape", "+", "+", "+", "+");
  const name = await clickArrow(page);
  assert.equal(await text(page, "#heading"), `The story of ${name}`);
  const rows = await listed(page);
  for (const verb of ["commit", "send", "has", "receive", "handle"]) {
    assert.ok(rows.includes(`${verb} ${name}`), verb);
  }
  assert.deepEqual(new Set(rows.join(" ").match(/#\d+/g)), new Set([name]));
  const drawn = await page.evaluate(() => picture.arrows.map(({ message }) => message));
  assert.equal(new Set(drawn).size, 1);
  await page.click("#whole");
  assert.equal(await text(page, "#heading"), "The whole run");
});

on("paused-owner", "a click on a row follows its message", async (page) => {
  await page.getByText("commit #1", { exact: true }).first().click();
  assert.equal(await text(page, "#heading"), "The story of #1");
  assert.match(await text(page, "#detail"), /app-0: commit #1$/);
});

on("paused-owner", "the wheel zooms, and a drag pans and follows nothing", async (page) => {
  const all = await sight(page);
  await page.mouse.move(500, 400);
  await page.mouse.wheel(0, -400);
  await page.waitForFunction((span) => view.span < span, all.span);
  const near = await sight(page);
  await page.mouse.down();
  await page.mouse.move(400, 400, { steps: 4 });
  await page.mouse.up();
  const moved = await sight(page);
  assert.ok(moved.left > near.left && moved.span === near.span);
  assert.equal(await text(page, "#heading"), "The whole run");
});

on("dual-write", "works from the keyboard", async (page) => {
  const failing = await text(page, "#heading");
  await press(page, "Escape", "Home");
  assert.equal(await text(page, "#heading"), "The whole run");
  const all = await sight(page);
  await press(page, "+", "+", "-");
  const near = await sight(page);
  assert.equal(near.span, all.span / 2);
  await press(page, "ArrowRight");
  assert.ok((await sight(page)).left > near.left);
  await press(page, "0", "Home");
  assert.deepEqual(await sight(page), all);

  const row = (await listed(page)).findIndex((words) => words.startsWith("enqueue #1 "));
  await press(page, ...Array(row).fill("ArrowDown"), "Enter");
  assert.equal(await text(page, "#heading"), "The story of #1");
  await press(page, "f");
  assert.equal(await text(page, "#heading"), failing);
  await press(page, "/", "2", "0", "Enter");
  assert.equal(await text(page, "#heading"), "The story of #20");
  await press(page, "/", "z", "Enter");
  assert.match(await page.evaluate(() => finder.validationMessage), /No message/);
});

on("large", "draws only what is in sight of 100,000 events", async (page) => {
  assert.ok((await inSight(page)) >= 100_000);
  assert.match(await text(page, "#range"), /zoom in for arrows/);
  await press(page, "End");
  assert.equal(
    await page.getAttribute("[aria-selected=true]", "aria-posinset"),
    String(await inSight(page)),
  );
  assert.ok((await page.locator("body *").count()) < 300);

  await press(page, "/", ..."3000", "Enter", "Escape", ...Array(10).fill("+"));
  const strokes = await page.evaluate(() => {
    let count = 0;
    const { pen } = picture;
    pen.beginPath = new Proxy(pen.beginPath, {
      apply: (...call) => (count++, Reflect.apply(...call)),
    });
    draw();
    return count;
  });
  assert.ok(strokes > 0 && strokes < 1000, `${strokes} shapes`);
  const name = await clickArrow(page);
  assert.equal(await text(page, "#heading"), `The story of ${name}`);
  assert.ok((await listed(page)).includes(`handle ${name}`));
});

const MARKUP = "</script><!--<script><b>bold</b> /* RUN */ /* SCRIPT */ $& \u2028";

on("markup", "a scenario's name and description stay text", async (page) => {
  assert.equal(await text(page, "#name"), "target/page/</script><b>.toml");
  assert.equal(await text(page, "#about"), MARKUP);
  assert.equal(await page.locator("b").count(), 0);
});

/**
 * Writes a page for a run that no scenario file can give.
 * @param {string} name
 * @param {(data: Data) => void} change
 */
function derive(name, change) {
  const page = readFileSync(new URL("dual-write.html", PAGES), "utf8");
  const json = page.match(/^\s*(\{"name".*)$/m)?.[1] ?? "";
  const data = JSON.parse(json);
  change(data);
  const changed = JSON.stringify(data).replaceAll("<", "\\u003c");
  writeFileSync(
    new URL(`${name}.html`, PAGES),
    page.replace(json, () => changed),
  );
  return name;
}

const markedUp = derive("marked-up", ({ events, messages, failure }) => {
  events.forEach((event) => (event[1] = event[3] = MARKUP));
  messages.forEach((message) => (message[1] = MARKUP));
  Object.assign(failure ?? {}, { text: MARKUP });
});
on(markedUp, "topics, keys and all other words of a run stay text", async (page) => {
  assert.equal(await text(page, "#heading"), `The story of ${MARKUP}`);
  assert.equal(await text(page, "#verdict"), `FAILED no-loss: ${MARKUP}`);
  assert.equal((await listed(page))[0], MARKUP);
  assert.equal(await page.locator("b").count(), 0);
});

const empty = derive("empty", (data) => {
  const failure = { broken: "hang", text: "time stood still", time: 2 ** 64, messages: [] };
  Object.assign(data, { events: [], messages: [], failure });
});
on(empty, "shows a failure with no event and no time", async (page) => {
  await press(page, "+", "ArrowRight", "ArrowDown", "Enter", "Escape", "/", "Enter");
  assert.equal(await text(page, "#detail"), "0.000000s run: hang: time stood still");
});
