/** Runs the scenarios of tests/interop/test_clients.py: one line of JSON in, lines of JSON out. */

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { fromJson, type JsonValue, toJson } from "@bufbuild/protobuf";
import { InterceptingCall, type Interceptor } from "@grpc/grpc-js";
import * as lastword from "lastword";

interface Scenario {
  addresses: string[];
  api_key?: string;
  tls?: { ca: string; cert?: string; key?: string };
  max_resumes?: number;
  timeout_seconds?: number;
  metadata?: Record<string, string>;
  intercept?: boolean;
  repeat?: number;
  callers?: number;
  keep_client?: boolean;
  leave_after?: number;
  generate?: JsonValue;
  collect?: JsonValue;
  embed?: JsonValue;
  classify?: JsonValue;
  rerank?: JsonValue;
}

function print(line: unknown): void {
  console.log(JSON.stringify(line));
}

const mark: Interceptor = (options, nextCall) =>
  new InterceptingCall(nextCall(options), {
    start(metadata, listener, next) {
      metadata.set("x-intercepted", "yes");
      next(metadata, listener);
    },
  });

function connect({ addresses, api_key, tls, max_resumes, intercept }: Scenario): lastword.Client {
  const read = (path?: string) => (path ? readFileSync(path) : undefined);
  return new lastword.Client(addresses, {
    apiKey: api_key,
    tls: tls && { ca: read(tls.ca), cert: read(tls.cert), key: read(tls.key) },
    maxResumes: max_resumes,
    interceptors: intercept ? [mark] : [],
  });
}

async function call(client: lastword.Client, scenario: Scenario): Promise<void> {
  const options = {
    timeoutMs: scenario.timeout_seconds && scenario.timeout_seconds * 1000,
    metadata: scenario.metadata,
  };
  if (scenario.generate) {
    const request = fromJson(lastword.GenerateRequestSchema, scenario.generate);
    let count = 0;
    for await (const response of client.generate(request, options)) {
      print(toJson(lastword.GenerateResponseSchema, response));
      if (++count === scenario.leave_after) break;
    }
  } else if (scenario.collect) {
    const request = fromJson(lastword.GenerateRequestSchema, scenario.collect);
    const reply = await lastword.collect(client.generate(request, options));
    print({
      done: toJson(lastword.DoneSchema, reply.done),
      prose: reply.prose,
      reasoning: reply.reasoning,
      prompt_logprobs: reply.promptLogprobs.map((score) => toJson(lastword.TokenLogprobSchema, score)),
      tool_calls: reply.toolCalls.map((toolCall) => toJson(lastword.ToolCallSchema, toolCall)),
      message: toJson(lastword.MessageSchema, reply.message),
    });
  } else if (scenario.embed) {
    const result = await client.embed(fromJson(lastword.EmbedRequestSchema, scenario.embed), options);
    print({
      embeddings: result.embeddings.map((embedding) => toJson(lastword.EmbeddingSchema, embedding)),
      done: toJson(lastword.EmbedDoneSchema, result.done),
    });
  } else if (scenario.classify) {
    const request = fromJson(lastword.ClassifyRequestSchema, scenario.classify);
    print(toJson(lastword.ClassifyResponseSchema, await client.classify(request, options)));
  } else if (scenario.rerank) {
    const response = await client.rerank(fromJson(lastword.RerankRequestSchema, scenario.rerank), options);
    print(toJson(lastword.RerankResponseSchema, response));
  }
}

function report(error: unknown): void {
  if (error instanceof lastword.LastwordError) {
    const { code, message, reason, text, tokenIds } = error;
    print({ error: { code, message, reason, text, token_ids: tokenIds } });
  } else {
    print({ misuse: String(error) });
  }
}

async function caller(client: lastword.Client, scenario: Scenario): Promise<void> {
  for (let round = 0; round < (scenario.repeat ?? 1); round++) await call(client, scenario).catch(report);
}

// One thread that waits for events has no stack, so what it waits on must do.
process.on("SIGQUIT", () => console.error(process.getActiveResourcesInfo()));

let kept: lastword.Client | undefined;
for await (const line of createInterface({ input: process.stdin })) {
  const scenario: Scenario = JSON.parse(line);
  const client: lastword.Client = kept ?? connect(scenario);
  await Promise.all(Array.from({ length: scenario.callers ?? 1 }, () => caller(client, scenario)));
  kept = scenario.keep_client ? client : undefined;
  if (!kept) client.close();
  print({ end: true });
}
