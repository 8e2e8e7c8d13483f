// Calls the gateway with Vercel's AI SDK, and prints what it saw as JSON.

import assert from "node:assert/strict";
import { createOpenAI } from "@ai-sdk/openai";
import { embedMany, generateText, type LanguageModel, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [url, apiKey] = process.argv.slice(2);
const failing = "«Hello✗»"; // an order for the scripted model, as tests/support/gateway.py marks them
const provider = createOpenAI({ baseURL: `${url}/v1`, apiKey });
const question = "What is the capital of France?";
const thanks = { role: "user", content: "Thanks." } as const;
const place = z.object({ city: z.string().max(20) });
const Weather = tool({
  description: "Gives the weather in a city.",
  inputSchema: place,
  execute: () => "It is 17 degrees in Paris.",
});

async function use(modelNamed: (name: string) => LanguageModel) {
  const settings = { model: modelNamed("smollm"), temperature: 0, maxOutputTokens: 48, maxRetries: 0 };
  const errand = streamText({
    ...settings,
    prompt: "What is the weather in Paris? Use the tool.",
    tools: { Weather },
    providerOptions: { openai: { parallelToolCalls: false } },
    prepareStep: ({ stepNumber }) => ({ toolChoice: stepNumber ? "none" : "required" }),
    stopWhen: stepCountIs(2),
  });
  const call = (await errand.steps)[0]?.toolCalls[0];
  const errors: unknown[] = [];
  const onError = ({ error }: { error: unknown }) => void errors.push(error);
  await streamText({
    model: modelNamed("scripted"),
    prompt: failing,
    maxRetries: 0,
    onError,
  }).consumeStream();
  // Through Responses, it sends back only the ids of an earlier answer's items.
  const { messages } = await errand.response;
  const later = { ...settings, maxOutputTokens: 1, messages: [...messages, thanks] };
  const byDefault = await generateText(later);
  const sentWhole = await generateText({ ...later, providerOptions: { openai: { store: false } } });
  assert.equal(byDefault.usage.inputTokens, sentWhole.usage.inputTokens);
  const values = ["A cat sits.", "Rain falls."];
  return {
    text: (await generateText({ ...settings, prompt: question })).text,
    streamed: await streamText({ ...settings, prompt: question }).text,
    object: (await generateText({ ...settings, prompt: question, output: Output.object({ schema: place }) }))
      .output,
    call: [call?.toolName, call?.input],
    after_call: await errand.text,
    vectors: (await embedMany({ model: provider.embedding("minilm"), values })).embeddings,
    failure: errors.map((error) => (error instanceof Error ? error.message : JSON.stringify(error))).join(),
  };
}

// The provider's own default is /v1/responses.
console.log(JSON.stringify({ ai_sdk_chat: await use(provider.chat), ai_sdk_responses: await use(provider) }));
