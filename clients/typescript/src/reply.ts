import { create } from "@bufbuild/protobuf";
import * as pb from "./gen/lastword/v1/inference_pb.js";

/** A whole answer, sorted by what its text is for. */
export interface Reply {
  done: pb.Done;
  /** Words for the user, or the text that a constraint asked for. */
  prose: string;
  /** The model's thoughts before it answered. */
  reasoning: string;
  /** The scores of the prompt's tokens after the first, if the request asked for them. */
  promptLogprobs: pb.TokenLogprob[];
  toolCalls: pb.ToolCall[];
  /** The assistant's turn, to append to the conversation. It has the prose, reasoning and calls. */
  message: pb.Message;
}

/** Reads what `generate` yields, to its end. Throws a TypeError if that is only part of an answer. */
export async function collect(
  responses: AsyncIterable<pb.GenerateResponse> | Iterable<pb.GenerateResponse>,
): Promise<Reply> {
  let [text, prose, reasoning] = ["", "", ""];
  const promptLogprobs: pb.TokenLogprob[] = [];
  let done: pb.Done | undefined;
  for await (const { event } of responses) {
    if (event.case === "done") done = event.value;
    if (event.case !== "delta") continue;
    const delta = event.value;
    text += delta.text;
    for (const score of delta.promptLogprobs) promptLogprobs.push(score);
    // An older server sends no kinds.
    if (delta.kind === pb.TextKind.PROSE || delta.kind === pb.TextKind.UNSPECIFIED) prose += delta.text;
    if (delta.kind === pb.TextKind.REASONING) reasoning += delta.text;
  }
  if (done?.text !== text) {
    throw new TypeError("these responses are not a whole answer: collect every delta, and `done`");
  }
  const { toolCalls } = done;
  const message = create(pb.MessageSchema, { role: "assistant", content: prose, reasoning, toolCalls });
  return { done, prose, reasoning, promptLogprobs, toolCalls, message };
}
