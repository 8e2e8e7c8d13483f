// Nothing that was said is lost.

import assert from "node:assert/strict";
import { Playground, server, visit } from "./playground-page.js";

visit("conversations, settings and an unsent message outlast a change of mode and a reload", async (at) => {
  await at.set("Max tokens", "2");
  await at.ask("«Chatted■»");
  await at.page.getByLabel("Complete").check();
  await at.ask("Once");
  await at.page.getByLabel("Chat", { exact: true }).check();
  assert.equal(await at.answer.innerText(), "Chatted");
  const ending = await at.turns.locator(".ending").innerText();
  await at.page.getByLabel("Complete").check();
  await at.message.fill("Unsent");

  await at.page.reload();
  await at.ready();
  assert.deepEqual([await at.answer.innerText(), await at.message.inputValue()], ["HelloHello", "Unsent"]);
  await at.page.getByLabel("Chat", { exact: true }).check();
  assert.equal(await at.turns.locator(".ending").innerText(), ending);
  const { messages, max_tokens } = await at.ask("«■»");
  assert.deepEqual([messages[1].content, max_tokens], ["Chatted", 2]);
});

visit("an answer that a reload cuts is kept, and says so", async (at) => {
  await at.set("Max tokens", "60000");
  await at.type("«»");
  await at.page.locator(".answer", { hasText: "Hello".repeat(300) }).waitFor();
  await at.page.reload();
  assert.match(await at.why(), /closed or reloaded/);
  await at.answer.getByText("HelloHello").waitFor();
});

visit("Clear can be undone, and another tab follows", async (at) => {
  await at.ask("«One■»");
  const other = new Playground(await at.page.context().newPage());
  await other.page.goto(server.url);
  await other.ask("«Two■»");
  await at.answer.getByText("Two").waitFor();
  await at.press("Clear");
  await other.page.getByText("Chat with a model").waitFor();
  await at.press("Undo");
  await other.answer.getByText("Two").waitFor();
  assert.deepEqual([await at.turns.count(), await other.turns.count()], [2, 2]);
});

visit("a browser that forbids storage can still chat, and is told what it loses", async (at) => {
  await at.page.addInitScript(() => {
    for (const name of ["localStorage", "indexedDB"]) {
      Object.defineProperty(window, name, { get: () => decodeURIComponent("%") });
    }
  });
  await at.page.reload();
  await at.ask("«Hi■»");
  assert.equal(await at.answer.innerText(), "Hi");
  await at.alert("would not keep the conversation").waitFor();
});
