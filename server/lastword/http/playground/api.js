// The server's routes. Paths are relative, so that the page works under a proxy's prefix.

/**
 * @typedef {{id: number, bytes: number[], logprob: number}} Candidate
 * @typedef {Candidate & {top_logprobs: Candidate[]}} Token
 * @typedef {{index: number, id?: string, function: {name?: string, arguments: string}}} CallPiece
 * @typedef {{reason: string, stopString?: string, seed: string, tokensPerSecond: number, queueMs: number,
 *   firstMs: number, totalMs: number, promptTokens: number, cachedTokens: number, tokens: number}} Done
 * @typedef {{text: string, reasoning: string, calls: CallPiece[], tokens: Token[], promptTokens?: number,
 *   done?: Done}} Piece
 * @typedef {{name: string, isLoading: boolean, context?: number, seesImages?: boolean}} Model
 * @typedef {{seed?: string, messages?: object[]} & Record<string, unknown>} Request
 */

const ALTERNATIVES = 5;
const KEY = "lastword.key";

export class ApiError extends Error {
  /**
   * @param {{error?: {message?: string, n_ctx?: number, n_prompt_tokens?: number},
   *   lastword?: {reason?: string, stop_reason?: string}}} body
   * @param {number} status is 0 if no server answered
   */
  constructor({ error, lastword }, status) {
    super(error?.message ?? `status ${status}`);
    this.status = status;
    // A gateway's error that has no reason of ours is from a proxy, which cannot reach the server either.
    const isAway = [0, 502, 503, 504].includes(status);
    this.reason = lastword?.reason ?? lastword?.stop_reason ?? (isAway ? "UNREACHABLE" : "UNKNOWN");
    this.context = error?.n_ctx;
    this.promptTokens = error?.n_prompt_tokens;
  }
}

let key = "";
try {
  key = sessionStorage.getItem(KEY) ?? "";
} catch {} // A browser may forbid storage. The key is then asked for at each visit.

export const hasKey = () => Boolean(key);

/** It lasts as long as the tab. @param {string} given */
export function useKey(given) {
  key = given;
  try {
    sessionStorage.setItem(KEY, given);
  } catch {}
}

/** @param {AbortSignal} signal @returns {Promise<Model[]>} */
export async function generatingModels(signal) {
  /** @type {{data: {id: string, max_model_len: number | null,
   *   lastword: {state: string, tasks: string[], sees_images?: boolean}}[]}} */
  const { data } = await (await call("v1/models", { signal })).json();
  return data
    .filter((model) => model.lastword.tasks.includes("generate"))
    .map(({ id, max_model_len, lastword }) => ({
      name: id,
      isLoading: lastword.state === "LOADING",
      context: max_model_len ?? undefined,
      seesImages: lastword.state === "READY" ? Boolean(lastword.sees_images) : undefined,
    }));
}

/** @param {string} text @returns {Promise<import("./markdown.js").Block[]>} */
export async function parseMarkdown(text) {
  const response = await call("playground/markdown", { method: "POST", body: JSON.stringify({ text }) });
  return (await response.json()).blocks;
}

/**
 * Throws unless the answer is whole. A text goes to llama.cpp's route, since OpenAI's has no tokens' ids.
 * @param {Request} request @param {boolean} wantsOdds @param {AbortSignal} signal
 * @returns {AsyncGenerator<Piece>}
 */
export async function* generate({ seed, ...request }, wantsOdds, signal) {
  const odds = wantsOdds ? { n_probs: ALTERNATIVES } : {};
  const json = JSON.stringify({ ...request, ...odds, stream: true, return_progress: true });
  // A seed has 64 bits and a number here 53, so it stays digits all the way.
  const body = seed ? `{"seed":${seed},${json.slice(1)}` : json;
  const path = request.messages ? "v1/chat/completions" : "completion";
  const response = await call(path, { method: "POST", body, signal });
  let isWhole = false;
  for await (const data of events(response)) {
    if (data === "[DONE]") break;
    const event = JSON.parse(data);
    if (event.error) throw new ApiError(event, response.status);
    const choice = event.choices?.[0];
    const ending = (choice ?? event).lastword;
    isWhole ||= Boolean(ending);
    yield {
      text: choice?.delta.content ?? event.content ?? "",
      reasoning: choice?.delta.reasoning_content ?? "",
      calls: choice?.delta.tool_calls ?? [],
      tokens: choice?.logprobs?.content ?? event.completion_probabilities ?? [],
      promptTokens: event.prompt_progress?.total,
      done: ending && doneFrom(ending, event.timings, seed),
    };
  }
  if (!isWhole) throw new ApiError({}, 0);
}

/**
 * @param {{stop_reason: string, stop_string?: string, seed: number, tokens_per_second: number,
 *   timings_ms: {queue: number, prefill: number, total: number}}} ending
 * @param {{cache_n: number, prompt_n: number, predicted_n: number}} counts @param {string} [seed]
 * @returns {Done}
 */
function doneFrom(ending, counts, seed) {
  return {
    reason: ending.stop_reason,
    stopString: ending.stop_string,
    seed: seed && Number(seed) === ending.seed ? seed : String(ending.seed),
    tokensPerSecond: ending.tokens_per_second,
    queueMs: ending.timings_ms.queue,
    firstMs: ending.timings_ms.queue + ending.timings_ms.prefill,
    totalMs: ending.timings_ms.total,
    promptTokens: counts.cache_n + counts.prompt_n,
    cachedTokens: counts.cache_n,
    tokens: counts.predicted_n,
  };
}

/** @param {string} path @param {RequestInit} options */
async function call(path, options) {
  /** @type {HeadersInit} */
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(unreachable);
  if (!response.ok) throw new ApiError(await response.json().catch(() => ({})), response.status);
  return response;
}

/** @param {Response} response */
async function* events(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader?.read().catch(unreachable);
  let unfinished = "";
  for (let read = await next(); read?.value !== undefined; read = await next()) {
    const frames = (unfinished + read.value).split("\n\n");
    unfinished = frames.pop() ?? "";
    yield* frames.filter((frame) => frame.startsWith("data: ")).map((frame) => frame.slice("data: ".length));
  }
}

/** @returns {never} */
function unreachable() {
  throw new ApiError({}, 0);
}
