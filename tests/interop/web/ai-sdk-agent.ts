// Runs a streamed tool loop with Vercel's AI SDK, and prints what it saw as JSON.

import { createOpenAI } from "@ai-sdk/openai";
import { type LanguageModel, ToolLoopAgent, tool } from "ai";
import { z } from "zod";

const provider = createOpenAI({ baseURL: `${process.argv[2]}/v1`, apiKey: "none" });

async function seenBy(model: LanguageModel) {
  const ran: [string, unknown][] = [];
  const pieces: string[] = [];
  const recording = (name: string, result: string) => (input: unknown) => {
    ran.push([name, input]);
    return result;
  };
  const tools = {
    find_ship: tool({
      inputSchema: z.object({ port: z.string(), cargo: z.array(z.string()) }),
      execute: recording("find_ship", "The Sjöhäst"),
    }),
    send_word: tool({
      inputSchema: z.object({ ship: z.string(), text: z.string() }),
      execute: recording("send_word", "Delivered"),
    }),
  };
  const result = await new ToolLoopAgent({ model, tools }).stream({
    prompt: "Find a ship and send it word.",
  });
  for await (const part of result.fullStream) {
    if (part.type === "tool-input-delta" && part.delta) pieces.push(part.delta);
  }
  return { answer: await result.text, ran, pieces };
}

console.log(
  JSON.stringify({
    "ai-sdk, chat": await seenBy(provider.chat("agent")),
    "ai-sdk, responses": await seenBy(provider("agent")),
  }),
);
