export type { CallOptions } from "./call.js";
export { Client, type ClientOptions, type MessageInit, type TlsOptions } from "./client.js";
export { LastwordError, type StatusCode } from "./error.js";
export * from "./gen/lastword/v1/inference_pb.js";
export * from "./gen/lastword/v1/models_pb.js";
export { collect, type Reply } from "./reply.js";
export type { EmbedResult } from "./vectors.js";
