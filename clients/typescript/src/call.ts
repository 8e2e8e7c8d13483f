import { setTimeout as sleep } from "node:timers/promises";
import { Metadata, type MetadataValue } from "@grpc/grpc-js";
import { LastwordError } from "./error.js";

export interface CallOptions {
  /** Cancels the call. */
  signal?: AbortSignal | undefined;
  /** The time for all retries and resumes together. The server is told of it. */
  timeoutMs?: number | undefined;
  /** Headers for every attempt. */
  metadata?: Metadata | Record<string, MetadataValue> | undefined;
}

// Node.js fires a longer timer at once.
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** The lifetime of one call by the user, over all its attempts. */
export class Call {
  readonly #controller = new AbortController();
  readonly #timer: NodeJS.Timeout | undefined;
  /** Aborts, with a LastwordError, at the caller's cancel or deadline or when the client closes. */
  readonly signal: AbortSignal = this.#controller.signal;
  /** In milliseconds since the epoch. */
  readonly deadline: number;
  readonly metadata: Metadata;

  constructor({ signal, timeoutMs, metadata }: CallOptions, closed: AbortSignal) {
    this.metadata = toMetadata(metadata);
    if (timeoutMs !== undefined && !(timeoutMs <= MAX_TIMEOUT_MS)) {
      throw new RangeError(`timeoutMs is ${timeoutMs}: give at most ${MAX_TIMEOUT_MS}, or leave it out`);
    }
    this.deadline = Date.now() + (timeoutMs ?? Infinity);
    if (timeoutMs !== undefined) {
      const expire = () => this.#stop("DEADLINE_EXCEEDED", `the call did not end within ${timeoutMs} ms`);
      this.#timer = setTimeout(expire, Math.max(timeoutMs, 0)).unref();
    }
    this.#follow(closed, "the client is closed");
    if (signal) this.#follow(signal, "the call was aborted");
  }

  /** Frees the timer and the listeners. */
  end(): void {
    clearTimeout(this.#timer);
    this.#controller.abort();
  }

  async pause(ms: number): Promise<void> {
    await sleep(ms, undefined, { signal: this.signal }).catch(() => this.signal.throwIfAborted());
  }

  #follow(source: AbortSignal, message: string): void {
    const stop = () => {
      const timedOut = source.reason?.name === "TimeoutError";
      this.#stop(timedOut ? "DEADLINE_EXCEEDED" : "CANCELLED", message, source.reason);
    };
    if (source.aborted) stop();
    else if (!this.signal.aborted) {
      source.addEventListener("abort", stop);
      this.signal.addEventListener("abort", () => source.removeEventListener("abort", stop));
    }
  }

  #stop(code: "CANCELLED" | "DEADLINE_EXCEEDED", message: string, cause?: unknown): void {
    this.#controller.abort(new LastwordError(code, message, { cause }));
  }
}

function toMetadata(given: CallOptions["metadata"]): Metadata {
  if (given instanceof Metadata) return given.clone();
  const metadata = new Metadata();
  for (const [key, value] of Object.entries(given ?? {})) {
    try {
      metadata.add(key, value);
    } catch {
      // grpc-js would show the value, which may be a secret.
      throw new TypeError(
        `the metadata "${key}" must be printable ASCII, or a Buffer whose key ends in -bin`,
      );
    }
  }
  return metadata;
}
