// What has been said, and what a model is told of it. Turns are plain values, so that they can be stored.

/** @import {Done, Piece, Token} from "./api.js" */

/**
 * @typedef {"chat" | "complete"} Mode
 * @typedef {{name: string, url: string}} Picture
 * @typedef {{id: string, name: string, arguments: string, result?: string}} Call
 * @typedef {{reason: string, message?: string}} Cut an ending that came with no figures
 * @typedef {{model: string, context?: number, text: string, reasoning: string, calls: Call[], tokens: Token[],
 *   ending?: Done | Cut}} Answer
 * @typedef {{text: string, pictures: Picture[], answer: Answer, isForgotten?: boolean}} Turn
 *   In a chat, one with no text and no pictures answers the results of the calls before it.
 */

/** @returns {Answer} */
export function emptyAnswer() {
  return { model: "", text: "", reasoning: "", calls: [], tokens: [] };
}

/** @param {Answer} answer */
export function isEmpty(answer) {
  return !(answer.text || answer.reasoning || answer.calls.length);
}

/** @param {Turn} turn */
export function hasQuestion(turn) {
  return Boolean(turn.text || turn.pictures.length);
}

/** @param {Answer} answer @param {Piece} piece */
export function extend(answer, piece) {
  answer.text += piece.text;
  answer.reasoning += piece.reasoning;
  answer.tokens.push(...piece.tokens);
  answer.ending = piece.done ?? answer.ending;
  for (const { index, id = "", function: part } of piece.calls) {
    answer.calls[index] ??= { id, name: part.name ?? "", arguments: "" };
    answer.calls[index].arguments += part.arguments;
  }
}

/** The request that answers the last turn, or goes on with its answer. @param {Turn[]} turns @param {string} system */
export function chatRequest(turns, system) {
  const messages = turns.filter((turn) => !turn.isForgotten).flatMap(messagesOf);
  const last = turns.at(-1);
  return {
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    ...(last && !isEmpty(last.answer) && { continue_final_message: true }),
  };
}

/** @param {Turn} turn @returns {object[]} */
function messagesOf(turn) {
  const { text, pictures, answer } = turn;
  const images = pictures.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  const content = images.length ? [...images, ...(text ? [{ type: "text", text }] : [])] : text;
  // Templates want a result for each call, so one that was never given a result is left out.
  const calls = answer.calls.filter((call) => call.result !== undefined);
  const said = {
    role: "assistant",
    content: answer.text,
    reasoning_content: answer.reasoning || undefined,
    tool_calls: calls.length ? calls.map(toolCall) : undefined,
  };
  return [
    ...(hasQuestion(turn) ? [{ role: "user", content }] : []),
    ...(isEmpty(answer) && !answer.ending ? [] : [said]),
    ...calls.map((call) => ({ role: "tool", tool_call_id: call.id, content: call.result })),
  ];
}

/** @param {Call} call */
function toolCall(call) {
  return { id: call.id, type: "function", function: { name: call.name, arguments: call.arguments } };
}

/**
 * The older half of the turns that the model is still told of. A call is not parted from its result.
 * @param {Turn[]} turns ends with the turn that does not fit
 */
export function olderHalf(turns) {
  const told = turns.filter((turn) => !turn.isForgotten);
  const questions = told.filter(hasQuestion);
  const firstKept = questions[Math.floor(questions.length / 2)];
  return firstKept ? told.slice(0, told.indexOf(firstKept)) : [];
}
