import { setMaxListeners } from "node:events";
import { type DescMessage, fromBinary, type MessageInitShape, type MessageShape } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import { Answer } from "./answer.js";
import { Attempts, type Method } from "./attempts.js";
import { Balancer } from "./balancer.js";
import { Call, type CallOptions } from "./call.js";
import * as pb from "./gen/lastword/v1/inference_pb.js";
import { type Job, Unary } from "./job.js";
import { Replica } from "./replica.js";
import { type EmbedResult, Vectors } from "./vectors.js";
import { encode } from "./wire.js";

export interface ClientOptions {
  /** Sent as `authorization: Bearer KEY`, with or without TLS. */
  apiKey?: string | undefined;
  /** Turns TLS on. `{}` trusts the authorities that Node.js does. */
  tls?: TlsOptions | undefined;
  /** How often one call may be resumed. The default is 3, and 0 turns resume off. */
  maxResumes?: number | undefined;
  /** Those of grpc-js. They see each attempt, whose messages are bytes. */
  interceptors?: readonly grpc.Interceptor[] | undefined;
}

/** The contents of PEM files, as in `node:tls`. */
export interface TlsOptions {
  /** The authority that signed the server's certificate. */
  ca?: string | Uint8Array | undefined;
  /** This client's certificate, for a server that asks for one. */
  cert?: string | Uint8Array | undefined;
  /** The private key of `cert`. */
  key?: string | Uint8Array | undefined;
}

/** One turn of a conversation, as a request takes it: a Message, or a plain object with some of its fields. */
export type MessageInit = MessageInitShape<typeof pb.MessageSchema>;

const METHODS = pb.InferenceService.method;

/** Connections to the replicas of a lastword server. Make one, share it, and close it at the end. */
export class Client {
  readonly #closed = new AbortController();
  readonly #balancer: Balancer;
  readonly #maxResumes: number;
  readonly #authorization: grpc.Metadata;

  /** Takes one or several addresses, each `host:port` or a gRPC target. */
  constructor(addresses: string | readonly string[], options: ClientOptions = {}) {
    const { apiKey, tls, maxResumes = 3, interceptors = [] } = options;
    if (!Number.isInteger(maxResumes) || maxResumes < 0) {
      throw new RangeError(`maxResumes is ${maxResumes}: give a whole number, 0 or more`);
    }
    const credentials = channelCredentials(tls);
    this.#balancer = new Balancer(
      [addresses].flat(),
      (to) => new Replica(to, credentials, [...interceptors]),
    );
    this.#maxResumes = maxResumes;
    this.#authorization = authorization(apiKey);
    // Every call in flight listens.
    setMaxListeners(0, this.#closed.signal);
  }

  /**
   * Yields one `started`, the deltas and one `done`, resuming the answer if its stream breaks.
   * The call begins with the iteration, and leaving the iteration cancels it.
   */
  async *generate(
    request: MessageInitShape<typeof pb.GenerateRequestSchema>,
    options: CallOptions = {},
  ): AsyncGenerator<pb.GenerateResponse, void> {
    yield* this.#run(METHODS.generate, new Answer(copy(pb.GenerateRequestSchema, request)), options);
  }

  /** Gives the vectors of all the texts, resuming if a stream breaks, or throws. */
  async embed(
    request: MessageInitShape<typeof pb.EmbedRequestSchema>,
    options: CallOptions = {},
  ): Promise<EmbedResult> {
    const vectors = new Vectors(copy(pb.EmbedRequestSchema, request));
    for await (const _ of this.#run(METHODS.embed, vectors, options));
    return vectors.result();
  }

  /** Scores documents against a query. */
  rerank(
    request: MessageInitShape<typeof pb.RerankRequestSchema>,
    options: CallOptions = {},
  ): Promise<pb.RerankResponse> {
    return this.#unary(METHODS.rerank, request, options);
  }

  /** Gives each text's labels, or the spans in it that have one. */
  classify(
    request: MessageInitShape<typeof pb.ClassifyRequestSchema>,
    options: CallOptions = {},
  ): Promise<pb.ClassifyResponse> {
    return this.#unary(METHODS.classify, request, options);
  }

  /** Gives the ids that `generate` would run for a text or for messages. */
  tokenize(
    request: MessageInitShape<typeof pb.TokenizeRequestSchema>,
    options: CallOptions = {},
  ): Promise<pb.TokenizeResponse> {
    return this.#unary(METHODS.tokenize, request, options);
  }

  /** Gives the text of token ids. */
  detokenize(
    request: MessageInitShape<typeof pb.DetokenizeRequestSchema>,
    options: CallOptions = {},
  ): Promise<pb.DetokenizeResponse> {
    return this.#unary(METHODS.detokenize, request, options);
  }

  /** Cancels the calls in flight, ends the health watches and closes the connections. */
  close(): void {
    this.#closed.abort();
    this.#balancer.close();
  }

  async #unary<In extends DescMessage, Out extends DescMessage>(
    method: Method<In, Out>,
    request: MessageInitShape<In>,
    options: CallOptions,
  ): Promise<MessageShape<Out>> {
    let response!: MessageShape<Out>;
    for await (response of this.#run<In, Out>(method, new Unary(copy<In>(method.input, request)), options));
    return response;
  }

  async *#run<In extends DescMessage, Out extends DescMessage>(
    method: Method<In, Out>,
    job: Job<MessageShape<In>, MessageShape<Out>>,
    options: CallOptions,
  ): AsyncGenerator<MessageShape<Out>, void> {
    const call = new Call(options, this.#closed.signal);
    call.metadata.merge(this.#authorization);
    try {
      yield* new Attempts<In, Out>(method, job, call, this.#balancer, this.#maxResumes).responses();
    } finally {
      call.end();
    }
  }
}

/** The caller may change its request while the call runs, as a chat adds to its `messages`. */
function copy<Schema extends DescMessage>(schema: Schema, request: MessageInitShape<Schema>) {
  return fromBinary(schema, encode(schema, request));
}

function channelCredentials(tls: TlsOptions | undefined): grpc.ChannelCredentials {
  if (!tls) return grpc.credentials.createInsecure();
  const pem = (name: keyof TlsOptions) => {
    if (tls[name] === undefined) return null;
    const contents = Buffer.from(tls[name]);
    if (!contents.includes("-----BEGIN ")) {
      throw new TypeError(`tls.${name} is not PEM: give the file's contents, not its path`);
    }
    return contents;
  };
  return grpc.credentials.createSsl(pem("ca"), pem("key"), pem("cert"));
}

function authorization(apiKey: string | undefined): grpc.Metadata {
  const metadata = new grpc.Metadata();
  if (!apiKey) return metadata;
  // grpc-js would refuse it too, but with the key in the message.
  if (/[^ -~]/.test(apiKey)) throw new TypeError("apiKey must be printable ASCII: does it end in a newline?");
  metadata.set("authorization", `Bearer ${apiKey}`);
  return metadata;
}
