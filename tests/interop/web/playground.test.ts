// Uses the playground as a person would. The tests share one page, and its screenshots go to dist/.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const { PLAYGROUND = "", KEY = "", CHROMIUM } = process.env;
const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());

const page = await browser.newPage({ viewport: { width: 1200, height: 760 } });
const requested: string[] = [];
const problems: string[] = [];
page.on("request", (request) => requested.push(request.url()));
page.on("pageerror", (error) => problems.push(error.message));
page.on("console", (message) => /Policy|Trusted/.test(message.text()) && problems.push(message.text()));

const answer = page.locator(".answer").last();
const ending = (reason: RegExp) => page.locator(".turn").last().locator(".ending", { hasText: reason });

async function enter(text: string) {
  await page.locator("#send:enabled").waitFor();
  await page.getByLabel("Message", { exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

function screenshot(name: string) {
  return page.screenshot({ path: fileURLToPath(new URL(`${name}.png`, import.meta.url)), fullPage: true });
}

test("it asks for a key until it has the right one, and then lists the models that generate", async () => {
  await page.goto(PLAYGROUND);
  await page.getByText("This server needs an API key.").waitFor();
  await page.keyboard.type("wrong\n");
  await page.getByText("The server does not know that key.").waitFor();
  await page.getByLabel("API key").fill(KEY);
  await page.keyboard.press("Enter");
  await page.getByLabel("API key").waitFor({ state: "hidden" });
  assert.deepEqual(await page.getByRole("option").allTextContents(), ["scripted", "smollm", "thinker"]);
});

test("a chat shows its reason, speed and probabilities, and goes on from its history", async () => {
  await page.getByLabel("Model").selectOption("smollm");
  await page.getByLabel("Temperature").fill("0");
  await enter("What is the capital of France?");
  assert.match(await ending(/^EOS/).innerText(), /tokens\/s/);
  assert.match(await answer.innerText(), /Paris/);

  await page.getByLabel("Max tokens").fill("20");
  const sent = page.waitForRequest("**/v1/chat/completions");
  await enter("Write a long story about that city.");
  assert.equal((await sent).postDataJSON().messages.length, 3);
  await ending(/^MAX_TOKENS/).waitFor();

  const odds = page.locator("details").last();
  await odds.locator("summary").focus();
  for (const key of ["Enter", "Tab", "ArrowRight", "ArrowRight"]) await page.keyboard.press(key);
  const tokens = await odds.getByRole("button").allTextContents();
  assert.equal(tokens.length, 20);
  assert.equal(await odds.getByRole("row").count(), 5);
  assert.equal(await odds.locator(".chosen td").first().textContent(), JSON.stringify(tokens[2]));
  await screenshot("playground");
});

test("it follows dark mode and fits a narrow screen", async () => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 340, height: 700 });
  assert.notEqual(await background(), light);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 340);
  await screenshot("playground-narrow");
  await page.setViewportSize({ width: 1200, height: 760 });
});

test("a completion continues its prompt up to a stop string", async () => {
  await page.getByLabel("Complete").check();
  await page.getByLabel("Stop strings").fill("\\n");
  await enter("Q: What is the capital of Italy?\nA: Rome\nQ: What is the capital of France?\nA:");
  await ending(/^STOP_STRING/).waitFor();
  assert.equal(await answer.textContent(), " Paris");
  assert.match((await page.locator(".chosen").textContent()) ?? "", /^" Paris"\d+\.\d%$/);
});

test("what a model writes stays text", async () => {
  const markup = '<img src="/x" onerror="alert(1)"><b>bold</b>';
  await page.getByLabel("Chat").check();
  await page.getByLabel("Model").selectOption("scripted");
  await page.getByLabel("Max tokens").fill("60000");
  await enter(`«${markup}■»`);
  await ending(/^EOS/).waitFor();
  assert.equal(await answer.textContent(), markup);
  assert.equal(await page.locator("main img, main b").count(), 0);
});

test("an answer can be stopped, and one that fails says so", async () => {
  await page.getByRole("button", { name: "Clear" }).click();
  await enter("«»");
  await answer.getByText("HelloHello").waitFor();
  await page.keyboard.press("Escape");
  await ending(/^CANCELLED/).waitFor();

  await page.getByRole("button", { name: "Clear" }).click();
  await enter("«Hello✗»");
  await ending(/^ERROR.*scripted failure/).waitFor();
});

test("a refusal says why and gives the text back", async () => {
  await page.getByLabel("Stop strings").fill("x".repeat(2000));
  await enter("Too much");
  await page.getByRole("alert").getByText("stop[0] may have at most").waitFor();
  assert.equal(await page.getByLabel("Message", { exact: true }).inputValue(), "Too much");
});

test("it loaded nothing from elsewhere and broke no policy", () => {
  assert.deepEqual([requested.filter((url) => !url.startsWith(PLAYGROUND)), problems], [[], []]);
});
