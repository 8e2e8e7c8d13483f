// Watches the server for as long as the page is in sight: whether it is there, its key, and its models.

import { ApiError, generatingModels, hasKey, useKey } from "./api.js";
import { byId } from "./dom.js";
import { notice, serverNotice } from "./notice.js";
import { recall, remember } from "./store.js";
import { whyRefused } from "./words.js";

/** @import {Model} from "./api.js" */

const POLL_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 10_000;

const select = byId("model", HTMLSelectElement);
const keyForm = byId("key-form", HTMLFormElement);
const keyField = byId("key", HTMLInputElement);

/** Tells of each "change", and of when the server is "back". */
export const server = new EventTarget();

/** @type {Model[]} */
let models = [];
let wanted = recall("model");
let isReachable = false;
let checks = 0;
let timer = 0;

export const chosenModel = () => models.find((model) => model.name === select.value);
export const canAnswer = () => isReachable && chosenModel()?.isLoading === false;

export async function check() {
  clearTimeout(timer);
  const own = ++checks;
  const found = await generatingModels(AbortSignal.timeout(PATIENCE_MILLISECONDS)).catch((error) =>
    error instanceof ApiError ? error : new ApiError({}, 0),
  );
  if (own !== checks) return;
  const wasReachable = isReachable;
  isReachable = !(found instanceof ApiError);
  if (found instanceof ApiError) complain(found);
  else offer(found);
  server.dispatchEvent(new Event("change"));
  if (isReachable && !wasReachable) server.dispatchEvent(new Event("back"));
  if (!document.hidden) timer = setTimeout(check, POLL_MILLISECONDS);
}

/** @param {Model[]} found */
function offer(found) {
  if (keyForm.contains(document.activeElement)) byId("input", HTMLElement).focus();
  keyForm.hidden = true;
  if (!select.length || JSON.stringify(found) !== JSON.stringify(models)) {
    models = found;
    const options = models.map(({ name, isLoading }) => {
      return new Option(isLoading ? `${name} (loading)` : name, name, false, name === wanted);
    });
    select.replaceChildren(...options);
  }
  describe();
}

function describe() {
  const model = chosenModel();
  if (!model) {
    const advice =
      "Start the server with one, as in: lastword serve HuggingFaceTB/SmolLM2-360M-Instruct --http-port 8080";
    serverNotice.show("The server has no model that writes text.", advice, {}, "cut");
  } else if (model.isLoading) {
    serverNotice.show(`${model.name} is loading.`, "You can send as soon as it is ready.", {}, "cut");
  } else if (wanted && wanted !== model.name) {
    serverNotice.show(`The server no longer has ${wanted}.`, `${model.name} will answer instead.`, {}, "cut");
  } else serverNotice.clear();
}

/** @param {ApiError} error */
function complain(error) {
  const needsKey = error.status === 401;
  if (!needsKey) serverNotice.show(...whyRefused(error, select.value, false));
  else if (hasKey()) serverNotice.show("The server does not know that key.", "Check it, and enter it again.");
  else serverNotice.show("This server needs an API key.", "Ask whoever runs it for one.", {}, "cut");
  const wasHidden = keyForm.hidden;
  keyForm.hidden = !needsKey;
  if (needsKey && wasHidden) keyField.focus();
}

/** Makes the model that is shown the one to come back to. */
export function keepModel() {
  wanted = select.value;
  remember("model", wanted);
  if (isReachable) describe();
}

select.addEventListener("change", () => {
  keepModel();
  notice.clear();
  server.dispatchEvent(new Event("change"));
});

keyForm.addEventListener("submit", (event) => {
  event.preventDefault();
  // Documents and chat programs put quotes and unseen characters around a key.
  const bare = keyField.value.replace(/\p{Cf}/gu, "").trim();
  const key = bare.replace(/^["'`\p{Pi}\p{Pf}„‚]\s*(.+?)\s*["'`\p{Pi}\p{Pf}]$/u, "$1");
  const [stray] = key.match(/[^ -~]/u) ?? [];
  if (stray)
    return notice.show(`A key cannot have the character ${stray} in it.`, "Copy it again as plain text.");
  notice.clear();
  useKey(key);
  check();
});

document.addEventListener("visibilitychange", () => document.hidden || check());
