// Answers that are stopped, cut or refused.

import assert from "node:assert/strict";
import { server, visit } from "./playground-page.js";

visit("an answer can be stopped, and one that fails says so", async (at) => {
  server.log = "";
  await at.type("«»");
  await at.page.locator(".answer", { hasText: "HelloHello" }).waitFor();
  await at.page.keyboard.press("Escape");
  assert.equal(await at.why(), "Stopped. You stopped it.");
  await server.logged(/outcome=CANCELLED/);
  await at.ask("«Hello✗»");
  assert.match(await at.why(), /^Failed\..*scripted failure/);
  assert.equal(await at.answer.innerText(), "Hello");
});

visit("a stop or a reload before the first token leaves no answer, and gives the text back", async (at) => {
  await at.ask("«First■»");
  const release = server.hold("first/scripted");
  try {
    await at.type("«Never■»");
    await at.page.getByText(/^Reading \d+ tokens… \d+ s$/).waitFor();
    await at.page.keyboard.press("Escape");
    await at.ready();
    assert.deepEqual([await at.turns.count(), await at.message.inputValue()], [1, "«Never■»"]);
    await at.sentBy(() => at.press("Run again"));
    await at.press("Stop");
    await at.ready();
    assert.equal(await at.answer.innerText(), "First");
    await at.type("«Never■»");
    await at.page.getByText("Waiting for the model…").waitFor();
    await at.page.reload();
    await at.ready();
    assert.deepEqual([await at.turns.count(), await at.message.inputValue()], [1, "«Never■»"]);
  } finally {
    release();
  }
  const { messages } = await at.ask("«Second■»");
  assert.deepEqual(
    messages.map(({ content }: { content: string }) => content),
    ["«First■»", "First", "«Second■»"],
  );
});

visit("a refusal stands just above Send, gives the text back, and goes with Clear", async (at) => {
  await at.set("Stop strings", "x".repeat(2000));
  await at.ask("Too much");
  await at.alert("may have at most").waitFor();
  const [notice, message] = [
    await at.alert("may have at most").boundingBox(),
    await at.message.boundingBox(),
  ];
  assert.ok(notice && message && Math.abs(message.y - notice.y - notice.height) < 40);
  assert.equal(await at.message.inputValue(), "Too much");
  await at.press("Clear");
  assert.equal(await at.alert(/./).count(), 0);
});

visit("one lost request says so, though the server is there", async (at) => {
  await at.page.route("**/completions", (route) => route.abort(), { times: 1 });
  await at.ask("«Hi■»");
  await at.alert("The connection was lost. Send again.").waitFor();
  await at.run(() => at.press("Send"));
  assert.deepEqual([await at.answer.innerText(), await at.alert(/./).count()], ["Hi", 0]);
});

visit("a full chat says so, and can forget its older half", async (at) => {
  await at.choose("small");
  await at.ask("word ".repeat(200));
  await at.alert(/too long for the model.*small can hold 128 tokens.*Shorten it/).waitFor();
  await at.ask("«»");
  assert.equal(
    await at.why(),
    "Out of room. The prompt and the answer fill the 128 tokens that this model can hold.",
  );
  await at.ask("«Room again■»");
  await at.alert(/This chat is too long for the model. It comes to 1\d\d tokens/).waitFor();
  await at.screenshot("full");
  assert.equal((await at.run(() => at.press("Forget the older half"))).messages.length, 1);
  assert.equal(await at.answer.innerText(), "Room again");
  assert.deepEqual([await at.turns.count(), await at.page.locator(".forgotten").count()], [2, 1]);
});
