/**
 * When a call is tried again, and where.
 *
 * An attempt either breaks, after work on it has begun, or is refused. A break uses up one resume. A refusal
 * sends the call to the next replica at once. When all have refused, the round is over, and a pause comes
 * before the next.
 */

import { type DescMessage, type DescMethod, fromBinary, type MessageShape } from "@bufbuild/protobuf";
import type { Balancer } from "./balancer.js";
import type { Call } from "./call.js";
import { LastwordError, type StatusCode } from "./error.js";
import type { Job } from "./job.js";
import { pushbackMs, type Replica } from "./replica.js";
import { encode } from "./wire.js";

const MAX_REQUEST_BYTES = 32 * 1024 * 1024;
const ROUNDS = 5;
/** An address may be a proxy, where only trying again can reach another replica. */
const MISSES = 20;
const [POLL_MS, MISS_PAUSE_MS] = [2, 10];

/** A failed step, or a proxy's word for a dead replica. */
const BREAKS: StatusCode[] = ["INTERNAL", "UNKNOWN"];
const PASSING: StatusCode[] = ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "CANCELLED"];
const MISSING = [
  "MODEL_NOT_FOUND",
  "MODEL_NOT_LOADED",
  "MODEL_FAILED",
  "UNSUPPORTED_BY_MODEL",
  "FINGERPRINT_MISMATCH",
];

export type Method<In extends DescMessage, Out extends DescMessage> = DescMethod & { input: In; output: Out };

export class Attempts<In extends DescMessage, Out extends DescMessage> {
  readonly #tried = new Set<Replica>();
  /** Of this round. */
  #refusals: LastwordError[] = [];
  #hasResponse = false;
  #resumes = 0;
  #rounds = 0;
  #misses = 0;

  constructor(
    private readonly method: Method<In, Out>,
    private readonly job: Job<MessageShape<In>, MessageShape<Out>>,
    private readonly call: Call,
    private readonly balancer: Balancer,
    private readonly maxResumes: number,
  ) {}

  /** Yields what the caller should see, until the job is whole. Throws if it never will be. */
  async *responses(): AsyncGenerator<MessageShape<Out>, void> {
    try {
      for (;;) {
        this.call.signal.throwIfAborted();
        const replica = this.balancer.pick(this.#tried);
        const error = replica && (yield* this.#attempt(replica));
        if (this.job.isWhole) return;
        this.call.signal.throwIfAborted();
        await this.call.pause(error ? this.#pauseAfter(error) : POLL_MS);
      }
    } catch (error) {
      throw error instanceof LastwordError ? this.job.withProgress(error) : error;
    }
  }

  /** Returns the error that stands if the job is not whole. */
  async *#attempt(replica: Replica): AsyncGenerator<MessageShape<Out>, LastwordError> {
    const { parent, name, input, output } = this.method;
    const request = encode<DescMessage>(input, this.job.nextRequest());
    if (request.length > MAX_REQUEST_BYTES) {
      const message = `the request has ${request.length} bytes, and the limit is ${MAX_REQUEST_BYTES} (32 MiB)`;
      throw new LastwordError("INVALID_ARGUMENT", message);
    }
    this.#tried.add(replica);
    this.#hasResponse = false;
    try {
      for await (const bytes of replica.attempt(`/${parent.typeName}/${name}`, request, this.call)) {
        this.#hasResponse = true;
        const response = fromBinary<Out>(output, bytes);
        if (this.job.receive(response)) yield response;
      }
      return this.job.errorDespiteOk();
    } catch (error) {
      if (error instanceof LastwordError) return error;
      throw error;
    }
  }

  #pauseAfter(error: LastwordError): number {
    if (this.#hasResponse || BREAKS.includes(error.code)) return this.#resume(error);
    if (!isMiss(error) && !PASSING.includes(error.code)) throw error;
    this.#refusals.push(error);
    return this.balancer.hasUntried(this.#tried) ? 0 : this.#endRound();
  }

  #endRound(): number {
    const error = this.#refusals.reduce((best, next) => (weight(next) > weight(best) ? next : best));
    const misses = this.#refusals.filter(isMiss).length;
    const mayPass = misses < this.#refusals.length;
    this.#refusals = [];
    this.#tried.clear();
    this.#misses += misses;
    // A proxy that hashes on the session would choose the same replica for ever.
    if (misses > 0) this.call.metadata.remove("lastword-session");
    if (isMiss(error) && this.#misses < MISSES) return Math.random() * MISS_PAUSE_MS;
    if (mayPass) {
      const pause = pushbackMs(error) ?? backoffMs(this.#rounds);
      if (++this.#rounds < ROUNDS && pause >= 0) return pause;
    }
    if (misses > 0 && this.job.startOver()) {
      this.#rounds = this.#misses = 0;
      return 0;
    }
    // Half an answer is worth a longer wait.
    if (mayPass && this.#resumes > 0) return this.#resume(error);
    throw error;
  }

  #resume(error: LastwordError): number {
    if (this.#resumes === this.maxResumes) throw error;
    this.#rounds = this.#misses = 0;
    this.#refusals = [];
    if (!this.balancer.hasUntried(this.#tried)) this.#tried.clear();
    return backoffMs(this.#resumes++);
  }
}

function isMiss({ reason }: LastwordError): boolean {
  return MISSING.includes(reason);
}

/** A busy replica that has the model says the most, and one that could not be reached the least. */
function weight(refusal: LastwordError): number {
  if (!refusal.reason) return 0;
  return isMiss(refusal) ? 1 : 2;
}

/** Doubles from 0.1 s to 2 s. The jitter keeps a dead replica's callers from returning together. */
function backoffMs(earlierPauses: number): number {
  return Math.min(100 * 2 ** earlierPauses, 2000) * (0.8 + 0.4 * Math.random());
}
