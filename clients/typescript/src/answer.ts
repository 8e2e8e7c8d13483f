/** Joins the streams of one answer, so that the caller sees one `started`, every byte once, and one `done`. */

import { create } from "@bufbuild/protobuf";
import { durationFromMs, durationMs } from "@bufbuild/protobuf/wkt";
import { LastwordError } from "./error.js";
import {
  type GenerateRequest,
  type GenerateResponse,
  ResumeSchema,
  SamplingSchema,
  type Started,
  StopReason,
} from "./gen/lastword/v1/inference_pb.js";
import { Job } from "./job.js";

export class Answer extends Job<GenerateRequest, GenerateResponse> {
  readonly #beganAt = performance.now();
  readonly #tokenIds: number[] = [];
  #text = "";
  #scoreCount = 0;
  #started: Started | undefined;

  constructor(private readonly request: GenerateRequest) {
    super();
  }

  receive({ event }: GenerateResponse): boolean {
    if (event.case === "started") {
      if (this.#started) return false;
      this.#started = { ...event.value };
    } else if (event.case === "delta") {
      this.#text += event.value.text;
      for (const id of event.value.tokenIds) this.#tokenIds.push(id);
      this.#scoreCount += event.value.promptLogprobs.length;
    } else if (event.case === "done") {
      this.done = event.value;
      this.isWhole = ![StopReason.SHUTDOWN, StopReason.ERROR].includes(event.value.stopReason);
      return this.isWhole;
    }
    return true;
  }

  override withProgress({ code, message, reason, cause }: LastwordError): LastwordError {
    return new LastwordError(code, message, { reason, cause, text: this.#text, tokenIds: this.#tokenIds });
  }

  nextRequest(): GenerateRequest {
    this.done = undefined;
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
