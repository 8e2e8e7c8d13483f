// The server goes away and comes back. These tests come last, since it comes back with another model.

import assert from "node:assert/strict";
import { server, visit } from "./playground-page.js";

visit("a chat outlasts a crash and a restart, and the page waits for the new models", async (at) => {
  await at.set("Max tokens", "60000");
  await at.type("«»");
  await at.page.locator(".answer", { hasText: "HelloHello" }).waitFor();
  await server.stop("SIGKILL");
  assert.equal(await at.why(), "Interrupted. The connection to the server was lost.");
  await at.alert("The server cannot be reached. Check that it is running.").waitFor();
  assert.ok(await at.page.locator("#send").isDisabled());
  await at.screenshot("away");

  const release = server.hold("second/newcomer");
  await server.start("second");
  await at.alert("newcomer is loading.").waitFor();
  await at.page.route("**/v1/models", (route) => route.abort(), { times: 1 });
  await at.alert("cannot be reached").waitFor();
  release();
  await at.alert("The server no longer has scripted. newcomer will answer instead.").waitFor();
  assert.deepEqual(await at.page.locator("#model option").allTextContents(), ["newcomer"]);

  const { messages } = await at.ask("«Back■»");
  assert.match(messages[1].content, /^HelloHello/);
  assert.deepEqual([await at.answer.innerText(), await at.alert(/./).count()], ["Back", 0]);

  await at.type("«»");
  await at.turns.nth(2).locator(".answer", { hasText: "HelloHello" }).waitFor();
  await server.stop("SIGTERM");
  assert.equal(await at.why(), "Interrupted. The server shut down before the answer was finished.");
});
