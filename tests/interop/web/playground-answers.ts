// How an answer is shown.

import assert from "node:assert/strict";
import { server, visit } from "./playground-page.js";

const CODE = 'def greet(name):  # says hello\n    return f"<b>{name}</b>" * 2\n';
const MARKDOWN = `## Two ways

Use **either**, as in [the manual](https://example.com/a?b=1):

3. A \`loop\`

4. A table
   - which is *nested*

| Way | Cost |
|---|--:|
| Loop | 12 |

\`\`\`python
${CODE}\`\`\`

> That is all.`;

visit("a real model's answer says why it ended and how fast it came, and can be continued", async (at) => {
  await at.choose("smollm");
  await at.set("Temperature", "0");
  await at.ask("What is the capital of France?");
  assert.match(await at.answer.innerText(), /Paris/);
  assert.equal(await at.why(), "Finished. The model chose to end here.");
  assert.match(
    await at.page.locator(".figures").innerText(),
    /\d tokens\/s\s+first token after \d.*\s+wrote \d+ tokens/,
  );

  await at.set("Max tokens", "12");
  assert.equal((await at.ask("Write a long story about that city.")).messages.length, 3);
  const whole = await at.answer.innerText();
  await at.set("Max tokens", "6");
  await at.run(() => at.press("Run again"));
  assert.equal(await at.why(), "Cut short. It reached the limit of 6 tokens, which Max tokens sets.");
  await at.run(() => at.press("Continue"));
  assert.deepEqual([await at.answer.innerText(), await at.turns.count()], [whole, 2]);

  await at.page.getByRole("button", { name: "Probabilities" }).last().focus();
  for (const key of ["Enter", "Tab", "ArrowRight", "ArrowRight"]) await at.page.keyboard.press(key);
  const odds = at.turns.last().locator(".odds");
  const tokens = await odds.getByRole("button").allTextContents();
  assert.deepEqual([tokens.length, await odds.getByRole("row").count()], [12, 5]);
  assert.equal(await odds.locator(".chosen .token").textContent(), tokens[2]);
  const legend = odds.locator(".legend");
  assert.match(await legend.innerText(), /How likely.*100%.*0%/s);
  const shades = await legend
    .locator(".token")
    .evaluateAll((all) => all.map((one) => getComputedStyle(one).background));
  assert.equal(new Set(shades).size, 5);
  await at.screenshot("probabilities");
});

for (const mode of ["Chat", "Complete"]) {
  visit(`in ${mode}, a token that is part of a character has its own probability`, async (at) => {
    await at.choose("smollm");
    await at.page.getByLabel(mode, { exact: true }).check();
    await at.set("Max tokens", "12");
    await at.set("Temperature", "0");
    const reply = at.page.waitForResponse(/completions?$/);
    const request = await at.ask("春眠不觉晓，处处闻啼鸟。夜来风雨声，花落知多少。春眠不觉晓，");
    const again = await at.page.request.post((await reply).url(), {
      data: { ...request, stream: false },
      headers: { Authorization: (await (await reply).request().headerValue("authorization")) ?? "" },
    });
    const whole = await again.json();
    const expected: { logprob: number }[] =
      whole.completion_probabilities ?? whole.choices[0].logprobs.content;
    await at.press("Probabilities");
    const shown = await at.page.locator(".tokens button").evaluateAll((buttons: HTMLElement[]) =>
      buttons.map((button) => {
        button.click();
        return [...document.querySelectorAll(".chosen td")].map((cell) => cell.textContent ?? "");
      }),
    );
    assert.ok(shown.filter(([spelt]) => /^‹[0-9A-F ]+›$/.test(spelt ?? "")).length > 3, String(shown));
    assert.equal(shown.length, expected.length);
    expected.forEach(({ logprob }, index) => {
      const [, percent = "", ...rest] = shown[index] ?? [];
      assert.ok(Math.abs(Number(percent.replace(/[<%]/g, "")) - 100 * Math.exp(logprob)) <= 0.1, percent);
      assert.deepEqual(rest, ["", "chosen"]);
    });
  });
}

visit(
  "Markdown and code are rendered, and alike whether they streamed or were stored",
  async (at) => {
    await at.ask(`«${MARKDOWN}■»`);
    const texts = (selector: string) => at.answer.locator(selector).allTextContents();
    await at.answer.locator("blockquote").waitFor();
    assert.deepEqual(await texts("h2, strong, ol[start='3'] code, li li em, td.align-right"), [
      "Two ways",
      "either",
      "loop",
      "nested",
      "12",
    ]);
    assert.equal(await at.answer.getByRole("link").getAttribute("href"), "https://example.com/a?b=1");
    assert.deepEqual(await texts("pre"), [CODE.trimEnd()]);
    assert.deepEqual(await texts("pre .keyword, pre .comment"), ["def", "# says hello", "return"]);
    const streamed = await at.answer.innerHTML();

    await at.answer.getByRole("button", { name: "Copy" }).click();
    await at.answer.getByText("Copied").waitFor();
    assert.equal(await at.page.evaluate(() => navigator.clipboard.readText()), CODE);
    await at.screenshot("markdown");
    await at.page.reload();
    await at.answer.locator("blockquote").waitFor();
    assert.equal(await at.answer.innerHTML(), streamed);
  },
  { permissions: ["clipboard-read", "clipboard-write"] },
);

visit("HTML stays text, and no image is loaded", async (at) => {
  const markup = '<img src="/x" onerror="alert(1)"><b>bold</b> <script src="/x.js"></script>';
  await at.ask(`«<think>${markup}</think>${markup} [a](javascript:alert(1)) ![cat](${server.url}/cat.png)■»`);
  assert.equal(await at.answer.textContent(), `${markup} [a](javascript:alert(1)) [image: cat]`);
  assert.equal(await at.page.locator(".thought p").textContent(), markup);
  assert.equal(await at.page.locator("main :is(img, b, script)").count(), 0);
  assert.equal(await at.answer.getByRole("link").count(), 1);
});

visit("an answer that cannot be parsed is shown as it was written", async (at) => {
  await at.page.route("**/markdown", (route) => route.abort());
  await at.ask("«**bold**\n- item■»");
  assert.equal(await at.answer.textContent(), "**bold**\n- item");
});

visit("a thought is open while it is all there is, and then folds away", async (at) => {
  await at.set("Max tokens", "7");
  await at.ask("«<think>Two and two make four, I think.</think>Four.■»");
  assert.match(await at.page.locator(".thought[open]").innerText(), /^Thought\s+Two and two/);
  await at.set("Max tokens", "");
  await at.run(() => at.press("Run again"));
  assert.equal(await at.answer.innerText(), "Four.");
  assert.equal(await at.page.locator(".thought").innerText(), "Thought");
  await at.page.getByText("Thought", { exact: true }).click();
  await at.page.locator(".thought").getByText("Two and two make four, I think.").waitFor();
  assert.equal((await at.ask("«■»")).messages[1].reasoning_content, "Two and two make four, I think.");
  assert.equal(await at.why(), "No answer. The model chose to end at once.");
});

visit("a tool call is shown as one, and takes its result", async (at) => {
  const call = '«<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>■»';
  await at.press("Fill in an example");
  await at.ask(call);
  assert.match(await at.why(), /^Called 1 tool/);
  assert.match(await at.page.locator(".call").innerText(), /^Tool call weather\s+{"city": ?"Oslo"}/);
  await at.set("Result of weather", "17 degrees");
  await at.screenshot("tool");
  await at.set("Max tokens", "1");
  const { messages } = await at.run(() => at.page.getByLabel("Result of weather").press("Enter"));
  assert.equal(messages[2].tool_call_id, messages[1].tool_calls[0].id);
  assert.deepEqual([messages[2].content, await at.answer.innerText()], ["17 degrees", "Hello"]);
  await at.set("Max tokens", "");

  await at.ask(call);
  await at.ask("«A call may go unanswered.■»");
  assert.equal(await at.answer.innerText(), "A call may go unanswered.");
});

visit("a completion ends at a stop string, and can be run again or edited", async (at) => {
  const prompt = "Q: What is the capital of Italy?\nA: Rome\nQ: What is the capital of France?\nA:";
  await at.choose("smollm");
  await at.page.getByLabel("Complete").check();
  await at.set("Temperature", "0");
  await at.set("Stop strings", "\\n");
  await at.ask(prompt);
  assert.equal(await at.why(), 'Finished. It reached your stop string "\\n".');
  assert.equal((await at.run(() => at.press("Run again"))).prompt, prompt);
  assert.deepEqual(await at.page.locator(".answer").allTextContents(), [" Paris", " Paris"]);
  await at.press("Edit");
  assert.equal(await at.message.inputValue(), prompt);
  await at.screenshot("complete");
});

visit(
  "it follows dark mode and fits a phone",
  async (at) => {
    const background = () => at.page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await at.page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await background(), light);
    await at.ask(`«${"wide".repeat(20)}\n\n${MARKDOWN}■»`);
    await at.answer.locator("blockquote").waitFor();
    const widths = () =>
      [document.documentElement, ...document.querySelectorAll("#scroller")].map((one) => one.scrollWidth);
    assert.deepEqual(await at.page.evaluate(widths), [340, 340]);
    await at.screenshot("phone");
    await at.press("Settings");
    await at.set("Top p", "2");
    await at.press("Done");
    await at.type("Hi");
    await at.page.locator("#top_p:focus").waitFor();
    await at.screenshot("phone-settings");
  },
  { viewport: { width: 340, height: 700 }, hasTouch: true, isMobile: true },
);
