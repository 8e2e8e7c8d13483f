// What is typed is what is sent.

import assert from "node:assert/strict";
import { KEY, server, visit } from "./playground-page.js";

visit(
  "it asks for a key until it has the right one, however that was quoted",
  async (at) => {
    await at.alert("This server needs an API key.").waitFor();
    const parsed = await at.page.request.post(`${server.url}/playground/markdown`, { data: { text: "Hi" } });
    assert.equal(parsed.status(), 401);
    await at.screenshot("key");
    await at.page.keyboard.type("wrong\n");
    await at.alert("The server does not know that key.").waitFor();
    await at.set("API key", "s3–cret");
    await at.page.keyboard.press("Enter");
    await at.alert("A key cannot have the character – in it.").waitFor();
    await at.set("API key", ` “${KEY}”\u200b`);
    await at.page.keyboard.press("Enter");
    await at.page.locator("#input:focus").waitFor();
    assert.equal(await at.alert(/./).count(), 0);
    await at.page.reload();
    await at.ready();
    assert.equal(await at.page.getByLabel("Model", { exact: true }).inputValue(), "scripted");
  },
  { hasKey: false },
);

visit("a decimal comma is read as one, and a seed keeps all of its digits", async (at) => {
  await at.set("Temperature", "0,7");
  await at.set("Seed", "18446744073709551615");
  const sent = await at.sentBy(() => at.type("«Hi■»"));
  assert.match(sent, /"seed":18446744073709551615,.*"temperature":0\.7,/);
  await at.page.getByText("seed 18446744073709551615").waitFor();
});

visit("a setting that cannot be read is named, and nothing is sent", async (at) => {
  const mistakes = [
    ["Temperature", "0.7.1"],
    ["Max tokens", "1,000"],
    ["Top p", "90"],
    ["Seed", "18446744073709551616"],
    ["Tools", "{name: 'f'}"],
  ] as const;
  for (const [label, value] of mistakes) {
    await at.set(label, value);
    await at.type("Hi");
    await at.alert(`${label} cannot be used.`).waitFor();
    assert.equal(await at.page.locator("[aria-invalid]:focus").inputValue(), value);
    await at.press("Reset");
  }
  assert.deepEqual([await at.turns.count(), await at.message.inputValue()], [0, "Hi"]);
});

visit("the keyboard alone can stop an answer and run it again, and the focus is never lost", async (at) => {
  const focus = () =>
    at.page.evaluate(() => document.activeElement?.id || document.activeElement?.textContent);
  await at.type("«»");
  await at.page.locator(".answer", { hasText: "HelloHello" }).waitFor();
  await at.page.keyboard.press("Tab");
  assert.equal(await focus(), "stop");
  await at.page.keyboard.press("Enter");
  await at.ready();
  assert.equal(await focus(), "input");
  for (let step = 0; step < 4; step++) await at.page.keyboard.press("Shift+Tab");
  assert.equal(await focus(), "Run again");
  await at.sentBy(() => at.page.keyboard.press("Enter"));
  assert.equal(await focus(), "input");
  await at.page.keyboard.press("Escape");
  await at.ready();
});
