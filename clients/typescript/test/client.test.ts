/** What is peculiar to this client. tests/interop/test_clients.py covers what all clients share. */

import assert from "node:assert/strict";
import { getEventListeners, once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { type TestContext, test } from "node:test";
import { promisify } from "node:util";
import { create, fromBinary, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import * as lastword from "lastword";

type Event = MessageInitShape<typeof lastword.GenerateResponseSchema>["event"];
type Stream = grpc.ServerWritableStream<Buffer, Buffer>;
type Handler = (stream: Stream) => void;

const STARTED: Event = { case: "started", value: { seed: 2n ** 64n - 1n } };
const DONE: Event = { case: "done", value: { stopReason: lastword.StopReason.EOS } };
const GENERATE = "/lastword.v1.InferenceService/Generate";
const WATCH = "/grpc.health.v1.Health/Watch";
const [SERVING, NOT_SERVING] = [Buffer.from([8, 1]), Buffer.from([8, 2])];

function delta(text: string): Event {
  return { case: "delta", value: { text, tokenIds: [7] } };
}

function send(stream: Stream, ...events: Event[]): Stream {
  const schema = lastword.GenerateResponseSchema;
  for (const event of events) stream.write(Buffer.from(toBinary(schema, create(schema, { event }))));
  return stream;
}

function fail(stream: Stream, code: grpc.status, trailers = {}): void {
  stream.emit("error", { code, details: "as scripted", metadata: grpc.Metadata.fromHttp2Headers(trailers) });
}

/** Starts a server with a handler for each path, and gives its address. */
async function serve(t: TestContext, handlers: Record<string, Handler>): Promise<string> {
  const server = new grpc.Server();
  const same = (bytes: Buffer) => bytes;
  for (const [path, handler] of Object.entries(handlers)) {
    server.register(path, handler, same, same, "serverStream");
  }
  t.after(() => server.forceShutdown());
  const bind = promisify(server.bindAsync.bind(server));
  return `127.0.0.1:${await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure())}`;
}

function connect(t: TestContext, ...addresses: string[]): lastword.Client {
  const client = new lastword.Client(addresses);
  t.after(() => client.close());
  return client;
}

/** A client whose nth call goes to the nth handler, and to the last from there on. */
async function scripted(t: TestContext, ...handlers: Handler[]) {
  const requests: lastword.GenerateRequest[] = [];
  const address = await serve(t, {
    [GENERATE]: (stream) => {
      const handler = handlers[Math.min(requests.length, handlers.length - 1)];
      requests.push(fromBinary(lastword.GenerateRequestSchema, stream.request));
      handler?.(stream);
    },
  });
  return { client: connect(t, address), address, requests };
}

async function textOf(responses: AsyncIterable<lastword.GenerateResponse>, onDelta = () => {}) {
  let text = "";
  for await (const { event } of responses) {
    if (event.case !== "delta") continue;
    text += event.value.text;
    onDelta();
  }
  return text;
}

test("a resume counts bytes of UTF-8, a leading U+FEFF too, and keeps all 64 bits of the seed", async (t) => {
  const { client, requests } = await scripted(
    t,
    (stream) => send(stream, STARTED, delta("é🦉"), delta("\uFEFF")).end(),
    (stream) => send(stream, STARTED, DONE).end(),
  );
  assert.equal(await textOf(client.generate({})), "é🦉\uFEFF");
  assert.equal(requests[1]?.resume?.textByteCount, 9);
  assert.equal(requests[1]?.sampling?.seed, 2n ** 64n - 1n);
});

test("a request is neither changed nor read again once the call has begun", async (t) => {
  const { client, requests } = await scripted(
    t,
    (stream) => send(stream, STARTED, delta("a")).end(),
    (stream) => send(stream, STARTED, DONE).end(),
  );
  const request = create(lastword.GenerateRequestSchema, { stop: ["x"], sampling: { topK: 1 } });
  await textOf(client.generate(request), () => request.stop.push("y"));
  assert.deepEqual(requests[1]?.stop, ["x"]);
  assert.deepEqual([request.resume, request.sampling?.seed], [undefined, undefined]);
});

test("a slow reader gets every delta that came before a bad status", async (t) => {
  const { address } = await scripted(t, (stream) => {
    const failed: Event = { case: "done", value: { stopReason: lastword.StopReason.ERROR } };
    fail(send(stream, STARTED, ...[..."abcde"].map(delta), failed), grpc.status.INTERNAL);
  });
  const client = new lastword.Client(address, { maxResumes: 0 });
  t.after(() => client.close());
  const responses = client.generate({});
  await responses.next();
  // Replies on one connection come in order, so after this one the first stream has ended.
  await assert.rejects(textOf(client.generate({})));
  await assert.rejects(textOf(responses), { code: "INTERNAL", message: "as scripted", text: "abcde" });
});

for (const how of ["abort", "close"]) {
  test(`${how} cancels the stream, which is not resumed`, async (t) => {
    let cancelled: Promise<unknown> | undefined;
    const { client, requests } = await scripted(t, (stream) => {
      cancelled = once(stream, "cancelled");
      send(stream, STARTED, delta("a"), delta("b"));
    });
    const controller = new AbortController();
    const stop = () => (how === "abort" ? controller.abort() : client.close());
    const answer = textOf(client.generate({}, { signal: controller.signal }), stop);
    await assert.rejects(answer, { code: "CANCELLED", text: "a", tokenIds: [7] });
    await cancelled;
    assert.equal(requests.length, 1);
    assert.deepEqual(getEventListeners(controller.signal, "abort"), []);
  });
}

test("a signal that has already aborted sends nothing, and its reason is the cause", async (t) => {
  const { client, requests } = await scripted(t);
  const answer = textOf(client.generate({}, { signal: AbortSignal.abort("bored") }));
  await assert.rejects(answer, { code: "CANCELLED", cause: "bored" });
  assert.equal(requests.length, 0);
});

test("AbortSignal.timeout is a deadline", async (t) => {
  const { client } = await scripted(t);
  const answer = textOf(client.generate({}, { signal: AbortSignal.timeout(20) }));
  await assert.rejects(answer, { code: "DEADLINE_EXCEEDED" });
});

for (const [pushback, code, attempts] of [
  ["0", "RESOURCE_EXHAUSTED", 5],
  ["-1", "RESOURCE_EXHAUSTED", 1],
  ["60000", "DEADLINE_EXCEEDED", 1],
] as const) {
  test(`a pushback of ${pushback} ms allows ${attempts} of 5 attempts`, async (t) => {
    const { client, requests } = await scripted(t, (stream) =>
      fail(stream, grpc.status.RESOURCE_EXHAUSTED, { "grpc-retry-pushback-ms": pushback }),
    );
    const timeoutMs = code === "DEADLINE_EXCEEDED" ? 1000 : undefined;
    await assert.rejects(textOf(client.generate({}, { timeoutMs })), { code });
    assert.equal(requests.length, attempts);
  });
}

test("calls follow the replicas' health as it changes", { timeout: 30_000 }, async (t) => {
  const watches = new Map<string, Stream>();
  const replica = (name: string, health: Buffer) =>
    serve(t, {
      [GENERATE]: (stream) => send(stream, STARTED, delta(name), DONE).end(),
      [WATCH]: (stream) => {
        watches.set(name, stream);
        stream.write(health);
      },
    });
  const client = connect(t, await replica("a", SERVING), await replica("b", NOT_SERVING));
  const twoCalls = async () => (await textOf(client.generate({}))) + (await textOf(client.generate({})));

  do assert.equal(await twoCalls(), "aa");
  while (watches.size < 2);
  watches.get("b")?.write(SERVING);
  watches.get("a")?.write(NOT_SERVING);
  while ((await twoCalls()) !== "bb");
  // A watch that ends is opened again, and "a" then says SERVING.
  watches.get("a")?.end();
  while (!["ab", "ba"].includes(await twoCalls()));
});

test("replicas without a health service are used", async (t) => {
  const replica = () => serve(t, { [GENERATE]: (stream) => send(stream, STARTED, delta("a"), DONE).end() });
  assert.equal(await textOf(connect(t, await replica(), await replica()).generate({})), "a");
});

test("a host that accepts a connection and says nothing is given up", { timeout: 30_000 }, async (t) => {
  const sockets: Socket[] = [];
  const mute = createServer((socket) => sockets.push(socket)).listen(0, "127.0.0.1");
  await once(mute, "listening");
  t.after(() => {
    for (const socket of sockets) socket.destroy();
    mute.close();
  });
  const unready = await serve(t, {
    [GENERATE]: (stream) => send(stream, STARTED, delta("a"), DONE).end(),
    [WATCH]: (stream) => stream.write(NOT_SERVING),
  });
  const client = connect(t, `127.0.0.1:${(mute.address() as AddressInfo).port}`, unready);
  assert.equal(await textOf(client.generate({})), "a");
});

test("a reply may be larger than gRPC's default limit", async (t) => {
  const { client } = await scripted(t, (stream) => send(stream, STARTED, delta("x".repeat(5e6)), DONE).end());
  assert.equal((await textOf(client.generate({}))).length, 5e6);
});

test("a request that cannot be sent as it is names the field", async (t) => {
  const { client, requests } = await scripted(t);
  for (const [request, message] of [
    [{ max_tokens: 5 }, /no field "max_tokens".*maxTokens/],
    [{ messages: [{ role: "user", text: "Hi" }] }, /Message has no field "text"/],
    [{ maxTokens: 1.5 }, /max_tokens/],
    [{ sampling: { seed: -1n } }, /seed/],
  ] as [object, RegExp][]) {
    await assert.rejects(textOf(client.generate(request)), { code: "INVALID_ARGUMENT", message });
  }
  assert.equal(requests.length, 0);
});

test("bad options are refused at once", async (t) => {
  const address = await serve(t, {});
  assert.throws(() => new lastword.Client([]), /no address/);
  assert.throws(() => new lastword.Client(`http://${address}`), /host:port/);
  assert.throws(() => new lastword.Client(address, { maxResumes: -1 }), /maxResumes/);
  assert.throws(() => new lastword.Client(address, { apiKey: "key\n" }), /apiKey/);
  assert.throws(() => new lastword.Client(address, { tls: { ca: "ca.pem" } }), /tls.ca is not PEM/);
  await assert.rejects(connect(t, address).tokenize({}, { timeoutMs: NaN }), /timeoutMs/);
  await assert.rejects(
    connect(t, address).tokenize({}, { metadata: { key: "s3cret\n" } }),
    /metadata "key" must/,
  );
});
