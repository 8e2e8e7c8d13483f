// A server, a browser, and for each test a new visitor's page. Screenshots go to dist/.
//
// The scripted models write what stands between « and », and then "Hello" for ever. ■ is EOS, and ✗ a failure.

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { type BrowserContextOptions, chromium, type Page } from "playwright-core";

const { LASTWORD = "[]", REPOSITORIES, CHROMIUM } = process.env;
export const KEY = "s3cret";

class Server {
  url = "";
  log = "";
  #process?: ChildProcess;

  /** On the port that it had before. */
  async start(repository: string) {
    const [program, ...command] = JSON.parse(LASTWORD);
    const ports = [
      "--grpc-port=0",
      "--metrics-port=0",
      `--http-port=${this.url ? new URL(this.url).port : 0}`,
    ];
    const flags = [`--model-repository=${REPOSITORIES}/${repository}`, `--api-key=${KEY}`, "--threads=1"];
    this.log = "";
    this.#process = spawn(program, [...command, "serve", ...ports, ...flags, "--drain-seconds=0"]);
    this.#process.stderr?.on("data", (data) => (this.log += data));
    this.url = (await this.logged(/HTTP on (http:\S+\d)\n/))[1] ?? "";
  }

  async logged(pattern: RegExp) {
    for (const deadline = Date.now() + 120_000; ; await new Promise((wake) => setTimeout(wake, 50))) {
      const found = this.log.match(pattern);
      if (found) return found;
      assert.ok(Date.now() < deadline && this.#process?.exitCode === null, this.log);
    }
  }

  async stop(signal: NodeJS.Signals) {
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  /** Keeps a scripted model from taking a step, or from loading, until the function is called. */
  hold(model: string) {
    writeFileSync(`${REPOSITORIES}/${model}/.hold`, "0");
    return () => rmSync(`${REPOSITORIES}/${model}/.hold`, { force: true });
  }
}

export const server = new Server();
const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => Promise.all([browser.close(), server.stop("SIGKILL")]));
await server.start("first");

export class Playground {
  constructor(readonly page: Page) {}

  get message() {
    return this.page.getByLabel("Message", { exact: true });
  }

  get turns() {
    return this.page.locator(".turn:visible");
  }

  /** The last one, once it is formatted. */
  get answer() {
    return this.turns.last().locator(".answer:not([aria-busy])");
  }

  alert(text: string | RegExp) {
    return this.page.getByRole("alert").filter({ hasText: text });
  }

  press(name: string) {
    return this.page.getByRole("button", { name, exact: true }).last().click();
  }

  set(label: string, value: string) {
    return this.page.getByLabel(label, { exact: true }).fill(value);
  }

  async choose(model: string) {
    await this.page.getByLabel("Model", { exact: true }).selectOption(model);
    await this.ready();
  }

  ready() {
    return this.page.locator("#send:enabled").waitFor();
  }

  async type(text: string) {
    await this.ready();
    await this.message.fill(text);
    await this.message.press("Enter");
  }

  /** Gives the request that `deed` makes, as it was sent. */
  async sentBy(deed: () => Promise<unknown>) {
    const sent = this.page.waitForRequest(/completions?$/);
    await deed();
    return (await sent).postData() ?? "";
  }

  /** Waits for the answer's end, and gives the request. */
  async run(deed: () => Promise<unknown>) {
    const sent = await this.sentBy(deed);
    await this.ready();
    return JSON.parse(sent);
  }

  ask(text: string) {
    return this.run(() => this.type(text));
  }

  why() {
    return this.turns.last().locator(".why:not(.running)").innerText();
  }

  screenshot(name: string) {
    return this.page.screenshot({ path: fileURLToPath(new URL(`${name}.png`, import.meta.url)) });
  }
}

type Options = BrowserContextOptions & { hasKey?: boolean };

/** Also fails if the page threw, broke its policy or asked anything of another server. */
export function visit(
  name: string,
  use: (at: Playground) => Promise<void>,
  { hasKey = true, ...options }: Options = {},
) {
  test(name, async () => {
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
    context.setDefaultTimeout(Number(process.env.PATIENCE ?? 120) * 1000);
    const problems: string[] = [];
    context.on("request", (request) => request.url().startsWith(server.url) || problems.push(request.url()));
    context.on("weberror", (error) => problems.push(error.error().message));
    context.on(
      "console",
      (message) => /Policy|Trusted/.test(message.text()) && problems.push(message.text()),
    );
    if (hasKey)
      await context.addInitScript(`if (origin != "null") sessionStorage["lastword.key"] = "${KEY}"`);
    const at = new Playground(await context.newPage());
    try {
      await at.page.goto(server.url);
      if (hasKey) await at.choose("scripted");
      await use(at);
      assert.deepEqual(problems, []);
    } catch (error) {
      await at.screenshot(`failed ${name.slice(0, 40)}`);
      throw new Error(`the page says: ${await at.page.locator("main").innerText()} ${problems}`, {
        cause: error,
      });
    } finally {
      await context.close();
    }
  });
}
