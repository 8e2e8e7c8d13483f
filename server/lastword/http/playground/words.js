// Says in plain words why an answer ended, how fast it came, and what to do about an error.

import { isEmpty } from "./conversation.js";

/** @import {ApiError, Done} from "./api.js" */
/** @import {Answer} from "./conversation.js" */
/** @typedef {"good" | "cut" | "failed"} Tone */

/** @param {number} amount @param {string} noun */
export function count(amount, noun) {
  return `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} milliseconds */
function duration(milliseconds) {
  return milliseconds < 999.5 ? `${Math.round(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

/** Before the end. @param {Answer} answer @param {number} promptTokens is 0 until it starts @param {number} seconds */
export function progressOf(answer, promptTokens, seconds) {
  const waiting = promptTokens ? `Reading ${count(promptTokens, "token")}…` : "Waiting for the model…";
  return (isEmpty(answer) ? waiting : "Writing…") + (seconds ? ` ${seconds} s` : "");
}

/** @param {Answer} answer @returns {[tone: Tone, headline: string, detail: string]} */
export function whyItEnded({ ending, context, text, reasoning, calls }) {
  const {
    reason,
    stopString,
    message,
    tokens = 0,
  } = /** @type {Partial<Done & {message: string}>} */ (ending);
  switch (reason) {
    case "EOS":
    case "STOP_TOKEN":
      return text.trim()
        ? ["good", "Finished.", "The model chose to end here."]
        : ["cut", "No answer.", `The model chose to end ${reasoning ? "after its thought" : "at once"}.`];
    case "STOP_STRING":
      return ["good", "Finished.", `It reached your stop string ${JSON.stringify(stopString)}.`];
    case "TOOL_CALLS":
      return ["good", `Called ${count(calls.length, "tool")}.`, "The model goes on once it has the result."];
    case "MAX_TOKENS":
      return [
        "cut",
        "Cut short.",
        `It reached the limit of ${count(tokens, "token")}, which Max tokens sets.`,
      ];
    case "CONTEXT_FULL": {
      const size = context ? `the ${count(context, "token")}` : "all";
      return ["cut", "Out of room.", `The prompt and the answer fill ${size} that this model can hold.`];
    }
    case "CANCELLED":
      return ["cut", "Stopped.", "You stopped it."];
    case "LEFT":
      return ["cut", "Stopped.", "The page was closed or reloaded while it was being written."];
    case "SHUTDOWN":
      return ["failed", "Interrupted.", "The server shut down before the answer was finished."];
    case "UNREACHABLE":
      return ["failed", "Interrupted.", "The connection to the server was lost."];
    default:
      return ["failed", "Failed.", `The server's log may say more than this: ${message ?? reason}`];
  }
}

/** Each with what it means. @param {Done} done @param {number} [context] @returns {[string, string][]} */
export function figures(done, context) {
  const cached = done.cachedTokens ? ` (${done.cachedTokens.toLocaleString("en")} cached)` : "";
  const queued = done.queueMs >= 100 ? ` (${duration(done.queueMs)} waiting)` : "";
  const share = context ? Math.round((100 * (done.promptTokens + done.tokens)) / context) : 0;
  /** @type {[unknown, string, string][]} */
  const all = [
    [
      done.tokensPerSecond,
      `${done.tokensPerSecond.toFixed(1)} tokens/s`,
      "How fast it wrote. A token is a word or a piece of one.",
    ],
    [
      true,
      `first token after ${duration(done.firstMs)}${queued}`,
      "The time to wait for the model and to read the prompt.",
    ],
    [true, `wrote ${count(done.tokens, "token")}`, `It took ${duration(done.totalMs)} in all.`],
    [
      true,
      `read ${done.promptTokens.toLocaleString("en")}${cached}`,
      "The prompt's tokens. Cached ones had been read before, and took no time.",
    ],
    [share >= 50, `${share}% of the context used`, `The model can hold ${count(context ?? 0, "token")}.`],
    [true, `seed ${done.seed}`, "Put it in Seed to have the same answer again."],
  ];
  return all.filter(([isShown]) => isShown).map(([, figure, meaning]) => [figure, meaning]);
}

/**
 * For a request that never started.
 * @param {ApiError} error @param {string} model @param {boolean} hasHistory
 * @returns {[headline: string, detail: string]}
 */
export function whyRefused(error, model, hasHistory) {
  if (error.status === 413)
    return ["That is more than the server takes at once.", "Send less text or fewer pictures."];
  switch (error.reason) {
    case "UNREACHABLE":
      return ["The server cannot be reached.", "Check that it is running. This page keeps trying."];
    case "DRAINING":
    case "SHUTDOWN":
      return ["The server is shutting down.", "Send again when it is back."];
    case "PROMPT_TOO_LONG": {
      const size = error.promptTokens ? `It comes to ${count(error.promptTokens, "token")}, and ` : "";
      const room = `${size}${model} can hold ${count(error.context ?? 0, "token")}, its answer included.`;
      return hasHistory
        ? ["This chat is too long for the model.", room]
        : ["That is too long for the model.", `${room} Shorten it.`];
    }
    case "QUEUE_FULL":
    case "QUEUE_TIMEOUT":
      return ["The server is busy.", "Send again in a moment."];
    case "MODEL_LOADING":
      return [`${model} is still loading.`, "Send again in a moment."];
    case "MODEL_NOT_FOUND":
    case "MODEL_NOT_LOADED":
      return [`The server no longer has ${model}.`, "Choose another model."];
    case "ERROR":
      return [`${model} failed.`, `Send again. The server's log may say more than this: ${error.message}`];
    case "MODEL_FAILED":
      return [`${model} is out of order.`, `Choose another model. The server says: ${error.message}`];
    case "UNSUPPORTED_BY_MODEL":
      return [`${model} cannot do that.`, `Try another model or mode. The server says: ${error.message}`];
    default:
      return error.status === 400
        ? ["The server refused that.", `Change it or the settings. The server says: ${error.message}`]
        : ["The server would not answer.", `It says: ${error.message}`];
  }
}
