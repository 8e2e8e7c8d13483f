// Reads the settings. Numbers are typed as text, since a browser's own number field reads 0,7 as 7.

import { byId, element } from "./dom.js";
import { recall, remember } from "./store.js";

/** @import {Mode} from "./conversation.js" */
/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Field */

const panel = byId("panel", HTMLElement);
const form = byId("settings", HTMLFormElement);
const odds = byId("probabilities", HTMLInputElement);
const fields = /** @type {Field[]} */ ([...form.querySelectorAll("[name]")]);

const EXAMPLE_TOOL = {
  name: "weather",
  description: "Gives the weather in a city",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};

/** Each makes a field's text its value in a request, or throws what to write instead. @type {Record<string, (text: string) => unknown>} */
const READERS = {
  temperature: (text) => decimal(text, Infinity),
  top_p: (text) => decimal(text, 1),
  min_p: (text) => decimal(text, 1),
  repetition_penalty: (text) => decimal(text, Infinity) || refuse("Write a number above 0. 1 means none."),
  max_tokens: (text) => Number(whole(text, 1n, 65_536n)),
  top_k: (text) => Number(whole(text, 0n, 1_000_000n)),
  seed: (text) => String(whole(text, 0n, 2n ** 64n - 1n)),
  stop: (text) => text.split("\n").flatMap((line) => (line ? [line.replaceAll("\\n", "\n")] : [])),
  tools,
};

/** @param {string} advice @returns {never} */
function refuse(advice) {
  throw new RangeError(advice);
}

/** @param {string} text @param {number} most */
function decimal(text, most) {
  const written = text.normalize("NFKC").trim().replace(",", ".");
  const value = /^(\d+\.?\d*|\.\d+)(e-?\d+)?$/i.test(written) ? Number(written) : Number.NaN;
  if (Number.isFinite(value) && value <= most) return value;
  refuse(`Write a number ${most === Infinity ? "of 0 or more" : `from 0 to ${most}`}, such as 0.7.`);
}

/** @param {string} text @param {bigint} least @param {bigint} most */
function whole(text, least, most) {
  const digits = text.normalize("NFKC").trim();
  if (/^\d+$/.test(digits) && BigInt(digits) >= least && BigInt(digits) <= most) return BigInt(digits);
  refuse(`Write a whole number from ${least} to ${most}, in digits alone.`);
}

/** One or a list, as OpenAI, Anthropic or MCP writes them. @param {string} text */
function tools(text) {
  let given;
  try {
    given = JSON.parse(text);
  } catch (error) {
    refuse(`This is not JSON: ${error instanceof Error && error.message}`);
  }
  return [given?.tools ?? given].flat().map((tool) => {
    const { name, description, parameters, input_schema, inputSchema, strict } = tool?.function ?? tool ?? {};
    if (typeof name !== "string") refuse('Give each tool a "name", as in the example.');
    const schema = parameters ?? input_schema ?? inputSchema;
    return { type: "function", function: { name, description, parameters: schema, strict } };
  });
}

/** Marks the field if it is wrong. @param {Field} field @returns {{value?: unknown, advice?: string}} */
function read(field) {
  const id = `${field.name}-advice`;
  document.getElementById(id)?.remove();
  field.ariaInvalid = null;
  try {
    const isUnset = !(field.name === "stop" ? field.value : field.value.trim());
    return isUnset ? {} : { value: (READERS[field.name] ?? String)(field.value) };
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    field.ariaInvalid = "true";
    field.setAttribute("aria-errormessage", id);
    field.after(Object.assign(element("small", "advice", error.message), { id }));
    return { advice: error.message };
  }
}

/**
 * @param {Mode} mode
 * @returns {{system: string, wantsOdds: boolean, values: object} | {label: string, advice: string, show: () => void}}
 */
export function readSettings(mode) {
  /** @type {Record<string, unknown>} */
  const all = {};
  for (const field of fields.filter((field) => mode === "chat" || !field.closest(".for-chat"))) {
    const { value, advice } = read(field);
    if (advice) return { label: field.labels?.[0]?.textContent ?? "", advice, show: () => show(field) };
    all[field.name] = value;
  }
  const { system = "", ...values } = all;
  return { system: String(system), wantsOdds: odds.checked, values };
}

/** @param {Field} field */
function show(field) {
  if (!panel.checkVisibility()) panel.showPopover();
  field.focus();
}

function keep() {
  const values = Object.fromEntries(fields.map((field) => [field.name, field.value]));
  remember("settings", JSON.stringify({ values, wantsOdds: odds.checked }));
}

const kept = JSON.parse(recall("settings") ?? "{}");
odds.checked = kept.wantsOdds ?? true;
for (const field of fields) {
  field.value = kept.values?.[field.name] ?? field.value;
  read(field);
  field.addEventListener("change", () => read(field));
  field.addEventListener("input", () => field.ariaInvalid && read(field));
}
form.addEventListener("input", keep);
form.addEventListener("reset", () =>
  setTimeout(() => {
    fields.forEach(read);
    keep();
  }),
);
byId("example-tool", HTMLElement).addEventListener("click", () => {
  const field = byId("tools", HTMLTextAreaElement);
  field.value = JSON.stringify([EXAMPLE_TOOL], null, 1);
  field.dispatchEvent(new Event("input", { bubbles: true }));
  field.focus();
});
