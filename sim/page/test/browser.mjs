// Opens the pages that `ci/page` has built.

import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

export const PAGES = new URL("../../../target/page/", import.meta.url);

export function launch() {
  const path = process.env.CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" });
  return chromium.launch({ executablePath: path.trim(), args: ["--disable-gpu"] });
}

/**
 * Opens a page with no network. `troubles` gathers its errors, and whatever else it asks for.
 * @param {import("playwright-core").Browser} browser
 * @param {string} name
 * @param {import("playwright-core").BrowserContextOptions} options
 */
export async function open(browser, name, options = {}) {
  const viewport = { width: 1440, height: 800 };
  const page = await browser.newPage({ viewport, offline: true, ...options });
  const { href } = new URL(`${name}.html`, PAGES);
  /** @type {string[]} */
  const troubles = [];
  page.on("pageerror", (error) => troubles.push(error.message));
  page.on("console", (line) => line.type() === "error" && troubles.push(line.text()));
  page.on("request", (request) => request.url() === href || troubles.push(request.url()));
  await page.goto(href);
  return { page, troubles };
}
