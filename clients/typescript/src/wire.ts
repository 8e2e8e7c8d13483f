/** Bytes in and out. The standard messages are read by field number: three fields need no stubs. */

import { create, type DescMessage, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { LastwordError } from "./error.js";

export function encode<Schema extends DescMessage>(
  schema: Schema,
  request: MessageInitShape<Schema>,
): Buffer {
  try {
    checkFieldNames(schema, request);
    return Buffer.from(toBinary(schema, create(schema, request)));
  } catch (cause) {
    throw new LastwordError("INVALID_ARGUMENT", (cause as Error).message, { cause });
  }
}

/** `create` drops what it does not know, so `max_tokens` for `maxTokens` would go unnoticed. */
function checkFieldNames(schema: DescMessage, message: object): void {
  for (const [name, value] of Object.entries(message)) {
    if (name.startsWith("$") || value == null) continue;
    const member = schema.members.find(({ localName }) => localName === name);
    if (!member) {
      const known = schema.members.map(({ localName }) => localName).join(", ");
      throw new TypeError(`${schema.name} has no field "${name}": it has ${known}`);
    }
    if (member.kind === "field" && member.message && member.message.typeName !== "google.protobuf.Struct") {
      for (const item of [value].flat()) checkFieldNames(member.message, item);
    }
  }
}

/** Whether a grpc.health.v1.HealthCheckResponse says SERVING. */
export function saysServing(response: Uint8Array): boolean {
  return fields(response, 1, WireType.Varint).at(-1)?.int32() === 1;
}

/** The reason of the ErrorInfo among a google.rpc.Status's details, or "". */
export function errorReason(status: Uint8Array): string {
  const parts = (message: Uint8Array, number: number) => fields(message, number, WireType.LengthDelimited);
  try {
    for (const detail of parts(status, 3).map((reader) => reader.bytes())) {
      if (parts(detail, 1)[0]?.string().endsWith("/google.rpc.ErrorInfo")) {
        const info = parts(detail, 2)[0]?.bytes() ?? new Uint8Array();
        return parts(info, 1)[0]?.string() ?? "";
      }
    }
  } catch {
    // Damaged details must not hide the status that they came with.
  }
  return "";
}

/** A reader at each value of one field. */
function fields(message: Uint8Array, number: number, type: WireType): BinaryReader[] {
  const found = [];
  for (const reader = new BinaryReader(message); reader.pos < reader.len; ) {
    const [fieldNumber, wireType] = reader.tag();
    const value = reader.skip(wireType, fieldNumber);
    if (fieldNumber === number && wireType === type) found.push(new BinaryReader(value));
  }
  return found;
}
