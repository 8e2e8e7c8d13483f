/** Joins the streams of one answer, so that the caller sees one `started`, every byte once, and one `done`. */

import { create } from "@bufbuild/protobuf";
import { durationFromMs, durationMs } from "@bufbuild/protobuf/wkt";
import { isPassing } from "./balancer.js";
import { backoffMs, type Call } from "./call.js";
import { LastwordError } from "./error.js";
import {
  type Done,
  type EmbedDone,
  type GenerateRequest,
  type GenerateResponse,
  ResumeSchema,
  SamplingSchema,
  type Started,
  StopReason,
} from "./gen/lastword/v1/inference_pb.js";

type Open = (request: GenerateRequest) => AsyncIterable<GenerateResponse>;

interface Break {
  error: LastwordError;
  resumable: boolean;
}

export class Answer {
  readonly #beganAt = performance.now();
  readonly #tokenIds: number[] = [];
  #text = "";
  #scoreCount = 0;
  #started: Started | undefined;

  constructor(
    private readonly request: GenerateRequest,
    private readonly open: Open,
  ) {}

  async *responses(call: Call, maxResumes: number): AsyncGenerator<GenerateResponse, void> {
    try {
      for (let resumes = 0; ; resumes++) {
        const broken = yield* this.#read(this.#nextRequest());
        if (!broken) return;
        call.signal.throwIfAborted();
        if (!broken.resumable || resumes === maxResumes) throw broken.error;
        await call.pause(backoffMs(resumes));
      }
    } catch (error) {
      if (!(error instanceof LastwordError)) throw error;
      const { code, message, reason, cause } = error;
      throw new LastwordError(code, message, { reason, cause, text: this.#text, tokenIds: this.#tokenIds });
    }
  }

  /** Yields what is new in one stream, and returns how it broke, if it did. */
  async *#read(request: GenerateRequest): AsyncGenerator<GenerateResponse, Break | undefined> {
    let started = false;
    let done: Done | undefined;
    let status: LastwordError | undefined;
    try {
      for await (const response of this.open(request)) {
        const { event } = response;
        if (event.case === "started") {
          started = true;
          if (this.#started) continue;
          this.#started = { ...event.value };
        } else if (event.case === "delta") {
          this.#text += event.value.text;
          for (const id of event.value.tokenIds) this.#tokenIds.push(id);
          this.#scoreCount += event.value.promptLogprobs.length;
        } else if (event.case === "done") {
          done = event.value;
          if (!isWhole(done)) continue;
        }
        yield response;
      }
    } catch (error) {
      if (!(error instanceof LastwordError)) throw error;
      status = error;
    }
    if (done && isWhole(done)) return undefined;
    const resumable = started ? done?.stopReason !== StopReason.ERROR : !!this.#started && mayPass(status);
    return { error: status ?? cutShort(done), resumable };
  }

  #nextRequest(): GenerateRequest {
    if (!this.#started) return this.request;
    const { model, modelVersion, seed, fingerprint } = this.#started;
    const { sampling, timeLimit, resume: earlier } = this.request;
    const spentMs = performance.now() - this.#beganAt;
    return {
      ...this.request,
      model,
      modelVersion,
      sampling: { ...create(SamplingSchema, sampling), seed },
      timeLimit: timeLimit && durationFromMs(Math.max(Math.round(durationMs(timeLimit) - spentMs), 1)),
      resume: create(ResumeSchema, {
        tokenIds: [...(earlier?.tokenIds ?? []), ...this.#tokenIds],
        // `length` would count units of UTF-16.
        textByteCount: (earlier?.textByteCount ?? 0) + Buffer.byteLength(this.#text),
        promptLogprobCount: (earlier?.promptLogprobCount ?? 0) + this.#scoreCount,
        fingerprint,
      }),
    };
  }
}

/** A resume that found every replica busy or down may yet succeed. INTERNAL is how Envoy reports a dead one. */
function mayPass(status: LastwordError | undefined): boolean {
  return status?.code === "INTERNAL" || isPassing(status);
}

function isWhole({ stopReason }: Done): boolean {
  return stopReason !== StopReason.SHUTDOWN && stopReason !== StopReason.ERROR;
}

/** The error of a stream that had the status OK but no whole `done`. */
export function cutShort(done: Done | EmbedDone | undefined): LastwordError {
  return done?.stopReason === StopReason.ERROR
    ? new LastwordError("INTERNAL", done.error)
    : new LastwordError("UNAVAILABLE", "the stream ended before the reply was whole");
}
