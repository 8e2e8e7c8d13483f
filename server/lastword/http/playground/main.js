// What the user can do. Each deed proposes new turns, which stand only if the model begins to answer.

import { ApiError, generate } from "./api.js";
import * as composer from "./composer.js";
import { chatRequest, emptyAnswer, extend, isEmpty, olderHalf } from "./conversation.js";
import { byId } from "./dom.js";
import { notice } from "./notice.js";
import { canAnswer, check, chosenModel, keepModel, server } from "./server.js";
import { readSettings } from "./settings.js";
import { recall, remember, watch } from "./store.js";
import { scrollToEnd, Transcript } from "./transcript.js";
import { progressOf, whyItEnded, whyRefused } from "./words.js";

/** @import {Piece} from "./api.js" */
/** @import {Turn} from "./conversation.js" */

const SAVE_MILLISECONDS = 500;

const chat = byId("chat", HTMLInputElement);
const actions = { again, goOn, edit, giveResults };
const transcripts = { chat: new Transcript("chat", actions), complete: new Transcript("complete", actions) };
const current = () => transcripts[chat.checked ? "chat" : "complete"];

/** @type {AbortController | undefined} */
let running;

async function send() {
  const draft = await composer.draft();
  if (!draft.text.trim() && !draft.pictures.length) return;
  if (!draft.pictures.length || composer.canSee())
    ask([...current().turns, { ...draft, answer: emptyAnswer() }], send, draft);
}

/** A chat's answer is replaced. A completion stays, to be compared with the next. */
function again() {
  const { turns, mode } = current();
  const last = turns.at(-1);
  if (last)
    ask([...(mode === "chat" ? turns.slice(0, -1) : turns), { ...last, answer: emptyAnswer() }], again);
}

function goOn() {
  const { turns } = current();
  const last = structuredClone(turns.at(-1));
  if (last) ask([...turns.slice(0, -1), { ...last, answer: { ...last.answer, ending: undefined } }], goOn);
}

/** @param {string[]} results */
function giveResults(results) {
  const { turns } = current();
  const last = structuredClone(turns.at(-1));
  if (!last) return;
  last.answer.calls = last.answer.calls.map((call, index) => ({ ...call, result: results[index] }));
  const next = { text: "", pictures: [], answer: emptyAnswer() };
  ask([...turns.slice(0, -1), last, next], () => giveResults(results));
}

function edit() {
  const { turns, mode } = current();
  const last = turns.at(-1);
  if (!last) return;
  if (mode === "chat") current().set(turns.slice(0, -1), turns.length - 1);
  composer.giveBack(last);
}

function startAfresh() {
  const transcript = current();
  const { turns } = transcript;
  transcript.set([], 0);
  notice.clear();
  const undo = () => {
    transcript.set(turns, 0);
    notice.clear();
    composer.input.focus();
  };
  if (turns.length) notice.show("Cleared.", "", { Undo: undo }, "good");
  composer.input.focus();
}

/**
 * Answers the last of `turns`. If nothing comes of it, all is put back as it was.
 * @param {Turn[]} turns @param {() => void} retry
 * @param {import("./composer.js").Draft} [draft] is the composer's part in it
 */
async function ask(turns, retry, draft) {
  const [transcript, turn, model] = [current(), turns.at(-1), chosenModel()];
  if (running || !turn || !model || !canAnswer()) return;
  const settings = readSettings(transcript.mode);
  if ("advice" in settings) {
    notice.show(`${settings.label} cannot be used.`, settings.advice);
    return settings.show();
  }
  const [before, { answer }] = [transcript.turns, turn];
  const said = chat.checked ? chatRequest(turns, settings.system) : { prompt: turn.text + answer.text };
  const request = { model: model.name, ...settings.values, ...said };
  const start = Math.max(0, before.length - 1);
  Object.assign(answer, { model: model.name, context: model.context });
  running = new AbortController();
  if (draft) composer.clear();
  notice.clear();
  keepModel();
  keepFocus();
  transcript.show(turns);
  showState();
  scrollToEnd();

  // Until there is something of the answer, a reload too finds all as it was.
  const keep = () => {
    composer.keep();
    return transcript.save(start);
  };
  const saver = setInterval(() => isEmpty(answer) || keep(), SAVE_MILLISECONDS);
  const pieces = generate(request, settings.wantsOdds, running.signal);
  const { error, hasStarted } = await follow(transcript, turn, pieces);
  clearInterval(saver);
  const wasStopped = running.signal.aborted;
  const stands = !error || (hasStarted && !isEmpty(answer));
  if (error)
    answer.ending = wasStopped
      ? { reason: running.signal.reason }
      : { reason: error.reason, message: error.message };
  if (stands)
    byId("announcer", HTMLElement).textContent = [answer.text, ...whyItEnded(answer).slice(1)].join(" ");
  else {
    transcript.show(before);
    if (draft) composer.giveBack(draft);
  }
  await keep();
  transcript.draw();
  running = undefined;
  keepFocus();
  showState();
  if (!error || wasStopped) return;
  await check();
  if (!stands && !running && canAnswer()) explain(error, turns, retry); // or else the server's notice does
}

/** @param {Transcript} transcript @param {Turn} turn @param {AsyncIterable<Piece>} pieces */
async function follow(transcript, turn, pieces) {
  let [hasStarted, promptTokens] = [false, 0];
  const began = performance.now();
  const draw = () => {
    const seconds = Math.floor((performance.now() - began) / 1000);
    if (!turn.answer.ending) transcript.viewOf(turn).update(progressOf(turn.answer, promptTokens, seconds));
  };
  const clock = setInterval(draw, 250); // a picture or a long prompt can take a while
  try {
    for await (const piece of pieces) {
      hasStarted = true;
      promptTokens = piece.promptTokens ?? promptTokens;
      extend(turn.answer, piece);
      draw();
    }
  } catch (cause) {
    const error =
      cause instanceof ApiError ? cause : new ApiError({ error: { message: String(cause) } }, 200);
    if (!turn.answer.ending) return { error, hasStarted };
  } finally {
    clearInterval(clock);
  }
  return { hasStarted };
}

/** @param {ApiError} error @param {Turn[]} turns are those that were refused @param {() => void} retry */
function explain(error, turns, retry) {
  if (error.reason === "UNREACHABLE") return notice.show("The connection was lost.", "Send again.");
  const isTooLarge = error.reason === "PROMPT_TOO_LONG" || error.status === 413;
  const older = chat.checked && isTooLarge ? olderHalf(turns).length : 0;
  const forget = () => {
    const { turns: kept } = current();
    for (const turn of kept.filter((turn) => !turn.isForgotten).slice(0, older)) turn.isForgotten = true;
    current().set(kept, 0);
    retry();
  };
  const remedies = { "Forget the older half": forget, "Start a new chat": startAfresh };
  notice.show(...whyRefused(error, turns.at(-1)?.answer.model ?? "", older > 0), older ? remedies : {});
}

/** Before the button that has the focus goes away. On a phone it would only bring up the keyboard. */
function keepFocus() {
  if (matchMedia("(pointer: coarse)").matches) return;
  if (document.activeElement?.matches("main button, main input")) composer.input.focus();
}

function showState() {
  document.body.dataset.mode = current().mode;
  document.body.classList.toggle("is-running", Boolean(running));
  byId("send", HTMLButtonElement).disabled = Boolean(running) || !canAnswer();
  byId("clear", HTMLButtonElement).disabled = Boolean(running);
  byId("modes", HTMLFieldSetElement).disabled = Boolean(running);
  byId("attach", HTMLElement).hidden = chosenModel()?.seesImages === false;
  composer.input.placeholder = chat.checked ? "Ask something" : "Write the start of a text";
}

composer.form.addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && !document.querySelector(":popover-open"))
    running?.abort("CANCELLED");
});
byId("stop", HTMLElement).addEventListener("click", () => running?.abort("CANCELLED"));
// Firefox would break the request first, as if the server had gone.
addEventListener("beforeunload", () => running?.abort("LEFT"));
byId("clear", HTMLElement).addEventListener("click", startAfresh);
byId("modes", HTMLElement).addEventListener("change", () => {
  remember("mode", current().mode);
  notice.clear();
  showState();
  scrollToEnd();
});
server.addEventListener("change", showState);
server.addEventListener("back", () => {
  notice.clear();
  for (const transcript of Object.values(transcripts)) transcript.draw();
});
watch((mode) => (running ? transcripts[mode].overrule() : transcripts[mode].load()));

if (recall("mode") === "complete") byId("complete", HTMLInputElement).checked = true;
showState();
await Promise.all(Object.values(transcripts).map((transcript) => transcript.load()));
document.body.classList.add("is-loaded");
composer.input.focus();
check();
