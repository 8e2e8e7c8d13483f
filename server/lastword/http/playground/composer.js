// The message that is being written, with the pictures that are pasted, dropped or chosen for it.

import { button, byId, element } from "./dom.js";
import { notice } from "./notice.js";
import { pictureFrom, thumbnail } from "./pictures.js";
import { chosenModel } from "./server.js";
import { recall, remember } from "./store.js";

/** @import {Picture} from "./conversation.js" */
/** @typedef {{text: string, pictures: Picture[]}} Draft */

export const form = byId("composer", HTMLFormElement);
export const input = byId("input", HTMLTextAreaElement);
const chat = byId("chat", HTMLInputElement);
const chooser = byId("chooser", HTMLInputElement);

/** @type {Picture[]} */
let pictures = [];
let reading = Promise.resolve();

/** Waits for the pictures that are still being read. @returns {Promise<Draft>} */
export async function draft() {
  await reading;
  return { text: input.value, pictures: chat.checked ? pictures : [] };
}

/** A reload would still find the text, until `keep`. */
export function clear() {
  input.value = "";
  if (chat.checked) showPictures([]);
}

export function keep() {
  remember("draft", input.value);
}

/** Puts a message back, before anything that has been written since. @param {Draft} message */
export function giveBack(message) {
  input.value = [message.text, input.value].filter(Boolean).join("\n");
  showPictures([...message.pictures, ...pictures]);
  keep();
  input.focus();
}

/** @param {Picture[]} shown */
function showPictures(shown) {
  pictures = shown;
  const items = pictures.map((picture) => {
    const remove = button("×", () => {
      showPictures(pictures.filter((other) => other !== picture));
      input.focus();
    });
    remove.ariaLabel = `Remove ${picture.name}`;
    return element("li", "", thumbnail(picture), remove);
  });
  byId("attached", HTMLElement).replaceChildren(...items);
}

/** Says why not, if the model cannot be shown a picture. */
export function canSee() {
  const model = chosenModel();
  if (!chat.checked) notice.show("Pictures go in a chat.", "Switch to Chat.");
  else if (model?.seesImages === false)
    notice.show(`${model.name} cannot see pictures.`, "Choose a model that can.");
  else return true;
  return false;
}

/** @param {File[]} files */
function attach(files) {
  if (!canSee()) return;
  notice.clear();
  for (const file of files) {
    reading = reading
      .then(() => pictureFrom(file))
      .then(
        (picture) => showPictures([...pictures, picture]),
        () => notice.show(`${file.name} cannot be read as a picture.`, "Use a PNG, JPEG, WebP or GIF file."),
      );
  }
  input.focus();
}

input.value = recall("draft") ?? "";
input.addEventListener("input", keep);
input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});

byId("attach", HTMLElement).addEventListener("click", () => chooser.click());
chooser.addEventListener("change", () => {
  attach([...(chooser.files ?? [])]);
  chooser.value = "";
});
document.addEventListener("paste", (event) => {
  const { files, types = [] } = event.clipboardData ?? {};
  // An office program copies a picture of a text along with the text, which is what the user means.
  if (!files?.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach([...files]);
});
for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault(); // or the browser would leave the page to show the file
    form.classList.toggle("dropping", name === "dragover");
    if (name === "drop") attach([...event.dataTransfer.files]);
  });
}
