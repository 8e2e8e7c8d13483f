// The answer token by token, darker where the model was less sure. It is one tab stop, with arrows inside.

import { element } from "./dom.js";

/** @import {Candidate, Token} from "./api.js" */

const LEGEND = [1, 0.75, 0.5, 0.25, 0];
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export class TokenView {
  #row = Object.assign(element("div", "tokens"), { role: "toolbar", ariaLabel: "Tokens" });
  #table = element("table", "alternatives");
  #tokens;
  /** @type {HTMLButtonElement | undefined} */
  #current;

  /** @param {Token[]} tokens may grow */
  constructor(tokens) {
    this.#tokens = tokens;
    const swatches = LEGEND.map((chance) => shaded(element("span", "token", `${100 * chance}%`), chance));
    const legend = element(
      "p",
      "legend",
      "How likely the model thought each token: ",
      element("span", "scale", ...swatches),
    );
    this.node = element("div", "odds", legend, this.#row, this.#table);
    this.node.hidden = true;
    this.#row.addEventListener("keydown", (event) => {
      const next = {
        ArrowLeft: this.#current?.previousSibling,
        ArrowRight: this.#current?.nextSibling,
        Home: this.#row.firstChild,
        End: this.#row.lastChild,
      }[event.key];
      if (!(next instanceof HTMLElement)) return;
      event.preventDefault();
      next.focus();
    });
  }

  update() {
    if (this.node.hidden) return;
    for (const token of this.#tokens.slice(this.#row.childElementCount)) {
      const button = shaded(element("button", "token", spelling(token)), Math.exp(token.logprob));
      Object.assign(button, { title: percent(token), tabIndex: -1 });
      for (const name of ["focus", "click"]) button.addEventListener(name, () => this.#choose(button, token));
      this.#row.append(button);
      if (!this.#current) this.#choose(button, token);
    }
  }

  /** @param {HTMLButtonElement} button @param {Token} token */
  #choose(button, token) {
    if (this.#current) Object.assign(this.#current, { tabIndex: -1, ariaPressed: "false" });
    this.#current = Object.assign(button, { tabIndex: 0, ariaPressed: "true" });
    const { id, top_logprobs: likeliest } = token;
    const rows = (likeliest.some((other) => other.id === id) ? likeliest : [...likeliest, token]).map(
      (other) => {
        const bar = Object.assign(element("progress", ""), {
          value: Math.exp(other.logprob),
          ariaHidden: "true",
        });
        const cells = [
          element("span", "token", spelling(other)),
          percent(other),
          bar,
          other.id === id && "chosen",
        ];
        return element(
          "tr",
          other.id === id ? "chosen" : "",
          ...cells.map((cell) => element("td", "", cell)),
        );
      },
    );
    this.#table.replaceChildren(element("caption", "", "What it might have written there"), ...rows);
  }
}

/** @template {HTMLElement} Kind @param {Kind} node @param {number} chance */
function shaded(node, chance) {
  node.style.setProperty("--doubt", `${75 * (1 - chance)}%`);
  return node;
}

/** @param {Candidate} candidate */
function percent({ logprob }) {
  const share = 100 * Math.exp(logprob);
  return share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

/** A part of a character is shown as its bytes, and a control token as its id. @param {Candidate} candidate */
function spelling({ id, bytes }) {
  try {
    return utf8.decode(Uint8Array.from(bytes)).replaceAll("\n", "↵").replaceAll("\t", "⇥") || `‹#${id}›`;
  } catch {
    return `‹${bytes.map((byte) => byte.toString(16).toUpperCase().padStart(2, "0")).join(" ")}›`;
  }
}
