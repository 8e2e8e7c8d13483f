// Pictures, by each way in. tests/interop/test_playground.py draws them.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { type Playground, visit } from "./playground-page.js";

const ANSWERED = /^(Cut short|Finished|No answer)/; // by a model with random weights
const pathOf = (name: string) => `${process.env.REPOSITORIES}/${name}`;
const urlOf = (name: string) => `data:image/png;base64,${readFileSync(pathOf(name)).toString("base64")}`;

async function drop(at: Playground, name: string) {
  const devTools = await at.page.context().newCDPSession(at.page);
  const data = { items: [], files: [pathOf(name)], dragOperationsMask: 1 };
  for (const type of ["dragEnter", "dragOver", "drop"] as const) {
    await devTools.send("Input.dispatchDragEvent", { type, x: 400, y: 300, data });
  }
}

async function chooseFiles(at: Playground, ...names: string[]) {
  const chooser = at.page.waitForEvent("filechooser");
  await at.press("Add a picture");
  await (await chooser).setFiles(names.map(pathOf));
}

visit(
  "pictures that are chosen, dropped and pasted are sent, shown and kept",
  async (at) => {
    const attached = at.page.locator("#attached img");
    await at.choose("seeing");
    await at.set("Max tokens", "2");
    await chooseFiles(at, "blue.png", "red.png");
    await at.press("Remove blue.png");
    await drop(at, "blue.png");
    await attached.nth(1).waitFor();
    await at.page.evaluate(
      async (bytes) => {
        const file = new Blob([Uint8Array.from(bytes)], { type: "image/png" });
        await navigator.clipboard.write([new ClipboardItem({ "image/png": file })]);
      },
      [...readFileSync(pathOf("red.png"))],
    );
    await at.message.press("ControlOrMeta+V");
    await attached.nth(2).waitFor();
    await at.screenshot("pictures");

    const [{ content }] = (await at.ask("Which is red?")).messages;
    const sent = ["red.png", "blue.png"].map((name) => ({
      type: "image_url",
      image_url: { url: urlOf(name) },
    }));
    assert.deepEqual(
      [content[0], content[1], content[3]],
      [...sent, { type: "text", text: "Which is red?" }],
    );
    assert.match(await at.why(), ANSWERED);
    assert.equal(await attached.count(), 0);

    await at.page.reload();
    assert.deepEqual((await at.ask("And now?")).messages[0].content, content);
    const widths = await at.page
      .locator(".question img")
      .evaluateAll((all: HTMLImageElement[]) => all.map((one) => one.naturalWidth));
    assert.deepEqual(widths, [64, 64, 64]);
  },
  { permissions: ["clipboard-read", "clipboard-write"] },
);

visit(
  "a large photo goes upright and smaller, and a format that only the browser reads as a JPEG",
  async (at) => {
    await at.choose("seeing");
    await at.set("Max tokens", "1");
    await chooseFiles(at, "sideways.jpg", "red.bmp");
    await at.page.locator("#attached img").nth(1).waitFor();
    const [{ content }] = (await at.ask("")).messages;
    assert.deepEqual(
      content.map(({ image_url }: { image_url: { url: string } }) => image_url.url.split(";")[0]),
      ["data:image/jpeg", "data:image/jpeg"],
    );
    const sizes = await at.page
      .locator(".question img")
      .evaluateAll((all: HTMLImageElement[]) => all.map((one) => [one.naturalWidth, one.naturalHeight]));
    assert.deepEqual(sizes, [
      [1536, 2048],
      [64, 48],
    ]);
    assert.match(await at.why(), ANSWERED);
  },
);

visit("a file that is no picture, and a model that cannot see, are named", async (at) => {
  assert.ok(await at.page.getByText("Add a picture").isHidden());
  await drop(at, "red.png");
  await at.alert("scripted cannot see pictures. Choose a model that can.").waitFor();
  await at.choose("seeing");
  await chooseFiles(at, "notes.png", "red.png");
  await at.alert("notes.png cannot be read as a picture.").waitFor();
  await at.set("Max tokens", "1");
  await at.ask("Hi");

  await at.choose("scripted");
  await at.ask("And you?");
  await at.alert("scripted cannot").waitFor();
  assert.equal(await at.message.inputValue(), "And you?");
});
