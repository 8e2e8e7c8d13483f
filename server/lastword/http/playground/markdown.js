// Shows a growing text as Markdown. The server parses it, and what it has not parsed is shown as it is.

import { ApiError, parseMarkdown } from "./api.js";
import { codeBlock } from "./code.js";
import { element, scrolling, setText } from "./dom.js";

/**
 * @typedef {{tag: keyof HTMLElementTagNameMap, children: (Tree | string)[], href?: string, start?: number,
 *   align?: string, language?: string}} Tree
 * @typedef {Tree & {line: number}} Block
 */

const PAUSE_MILLISECONDS = 80;
// More text can change only these last blocks: "2" is a paragraph, until "2." joins the list above it.
const OPEN_BLOCKS = 2;

export class MarkdownView {
  #rest = element("p", "plain");
  node = element("div", "answer markdown", this.#rest);
  #text = "";
  #parsedLength = 0;
  #settledLength = 0;
  /** @type {HTMLElement[]} */
  #open = [];
  #isRefused = false;

  /** @param {string} text begins with the text that was last shown */
  async show(text) {
    this.#text = text.replace(/\r\n?/g, "\n");
    if (this.#isRefused || this.#rest.textContent) this.#showRest();
    if (this.node.ariaBusy || this.#isRefused) return;
    this.node.ariaBusy = "true";
    try {
      while (this.#parsedLength < this.#text.length) {
        await this.#parse(this.#text);
        await new Promise((resume) => setTimeout(resume, PAUSE_MILLISECONDS));
      }
    } catch (error) {
      this.#isRefused = error instanceof ApiError && error.status === 400;
      this.#showRest();
    }
    this.node.ariaBusy = null;
  }

  #showRest() {
    setText(this.#rest, this.#text.slice(this.#parsedLength));
  }

  /** @param {string} text */
  async #parse(text) {
    const unsettled = text.slice(this.#settledLength);
    const blocks = await parseMarkdown(unsettled);
    const nodes = blocks.map(build);
    for (const node of this.#open) node.remove();
    this.#rest.before(...nodes);
    this.#rest.replaceChildren();
    this.#open = nodes.slice(-OPEN_BLOCKS);
    this.#parsedLength = text.length;
    const settledLines = unsettled.split("\n", blocks.at(-OPEN_BLOCKS)?.line ?? 0);
    for (const line of settledLines) this.#settledLength += line.length + 1;
  }
}

/** @param {Tree} tree @returns {HTMLElement} */
function build({ tag, children, href, start, align, language }) {
  if (tag === "pre") return codeBlock(children.join(""), language ?? "");
  const made = element(tag, align ? `align-${align}` : "");
  for (const child of children) made.append(typeof child === "string" ? child : build(child));
  if (href) Object.assign(made, { href, title: href, target: "_blank", rel: "noreferrer" });
  if (start !== undefined) Object.assign(made, { start });
  return tag === "table" ? scrolling("div", made) : made;
}
