// Takes the README's picture. `ci/page --picture` runs it.

import { fileURLToPath } from "node:url";
import { launch, open } from "./browser.mjs";

const browser = await launch();
const viewport = { width: 1360, height: 770 };
const { page } = await open(browser, "no-deduplication", { viewport });
const path = fileURLToPath(new URL("../../../docs/images/timeline.png", import.meta.url));
await page.screenshot({ path });
await browser.close();
