import { setTimeout as sleep } from "node:timers/promises";
import * as grpc from "@grpc/grpc-js";
import type { Endpoint } from "./address.js";
import { LastwordError, type StatusCode } from "./error.js";
import { errorReason, saysServing } from "./wire.js";

const WATCH = "/grpc.health.v1.Health/Watch";
/** Asks about the service "", which is the whole server. */
const WATCH_REQUEST = Buffer.alloc(0);
const WATCH_PAUSE_MS = 500;
const CONNECT_MS = 5000;

const CHANNEL_OPTIONS: grpc.ChannelOptions = {
  "grpc.max_receive_message_length": 64 * 1024 * 1024,
  // For a target that gRPC resolves to several addresses.
  "grpc.service_config": JSON.stringify({ loadBalancingConfig: [{ round_robin: {} }] }),
  // A machine that loses power closes no socket, so only a ping can break its streams.
  "grpc.keepalive_time_ms": 10_000,
  "grpc.keepalive_timeout_ms": 10_000,
  // By default a replica that is back may go unused for two minutes.
  "grpc.max_reconnect_backoff_ms": 1000,
  "grpc.use_local_subchannel_pool": 1,
};

export interface AttemptOptions {
  signal: AbortSignal;
  metadata: grpc.Metadata;
  deadline: number;
}

/** The connection to one endpoint. It makes single attempts, in bytes. */
export class Replica {
  /** Undefined until its health is known. */
  isServing: boolean | undefined;
  // Many short-lived clients must not all begin with the same one.
  lastTurn = Math.random();
  readonly #closed = new AbortController();
  readonly #newClient: () => grpc.Client;
  #client: grpc.Client;
  #connectTimer: NodeJS.Timeout | undefined;
  #callCount = 0;
  #isWatched = false;

  constructor(
    { target, name }: Endpoint,
    credentials: grpc.ChannelCredentials,
    private readonly interceptors: grpc.Interceptor[],
  ) {
    const names = name && {
      "grpc.default_authority": name.authority,
      "grpc.ssl_target_name_override": name.host,
    };
    this.#newClient = () => new grpc.Client(target, credentials, { ...CHANNEL_OPTIONS, ...names });
    this.#client = this.#newClient();
  }

  get isBusy(): boolean {
    return this.#callCount > 0;
  }

  /** Yields the replies, then throws any bad status. On the wire a unary call is a stream of one. */
  async *attempt(path: string, request: Buffer, options: AttemptOptions): AsyncGenerator<Buffer> {
    this.#callCount++;
    try {
      yield* this.#stream(path, request, options);
    } finally {
      this.#callCount--;
    }
  }

  /** Keeps `isServing` up to date from now on. grpc-js has no health checking of its own. */
  watch(): void {
    if (!this.#isWatched) void this.#followHealth();
    this.#isWatched = true;
  }

  close(): void {
    clearTimeout(this.#connectTimer);
    this.#closed.abort();
    this.#client.close();
  }

  async *#stream(path: string, request: Buffer, attempt: AttemptOptions): AsyncGenerator<Buffer> {
    const { signal, metadata, deadline } = attempt;
    signal.throwIfAborted();
    this.#limitConnecting();
    const same = (bytes: Buffer) => bytes;
    const options = { deadline, interceptors: this.interceptors };
    const call = this.#client.makeServerStreamRequest(path, same, same, request, metadata.clone(), options);
    const cancel = () => call.cancel();
    // A cancel emits an error when the loop below no longer listens, which would end the process.
    call.on("error", () => {});
    signal.addEventListener("abort", cancel);
    try {
      for await (const reply of call) {
        signal.throwIfAborted();
        yield reply;
      }
    } catch (error) {
      signal.throwIfAborted();
      throw failure(error as grpc.ServiceError);
    } finally {
      signal.removeEventListener("abort", cancel);
      cancel();
    }
  }

  /**
   * grpc-js leaves connecting to the system, which gives a silent host minutes. So a channel that takes too
   * long is replaced. That fails the calls that wait for it, and spares those that are under way.
   */
  #limitConnecting(): void {
    const isConnected = () =>
      this.#client.getChannel().getConnectivityState(false) === grpc.connectivityState.READY;
    if (this.#connectTimer || isConnected()) return;
    this.#connectTimer = setTimeout(() => {
      this.#connectTimer = undefined;
      if (isConnected()) return;
      this.#client.close();
      this.#client = this.#newClient();
    }, CONNECT_MS).unref();
  }

  async #followHealth(): Promise<void> {
    const options = { signal: this.#closed.signal, metadata: new grpc.Metadata(), deadline: Infinity };
    while (!options.signal.aborted) {
      try {
        for await (const response of this.#stream(WATCH, WATCH_REQUEST, options)) {
          this.isServing = saysServing(response);
        }
      } catch (error) {
        // A proxy may not route health checks, which says nothing against what is behind it.
        this.isServing = error instanceof LastwordError && error.code === "UNIMPLEMENTED";
        if (this.isServing) return;
      }
      this.isServing = false;
      await sleep(WATCH_PAUSE_MS, undefined, { ref: false });
    }
  }
}

/** How long the server asked us to wait before a retry. A negative time means not to try again. */
export function pushbackMs({ cause }: LastwordError): number | undefined {
  const [value] =
    (cause as Partial<grpc.ServiceError> | undefined)?.metadata?.get("grpc-retry-pushback-ms") ?? [];
  return Number.isInteger(Number(value)) ? Number(value) : undefined;
}

function failure(cause: grpc.ServiceError): LastwordError {
  const [details] = cause.metadata.get("grpc-status-details-bin");
  const reason = details instanceof Buffer ? errorReason(details) : "";
  return new LastwordError(grpc.status[cause.code] as StatusCode, cause.details, { reason, cause });
}
