// The messages just above Send: one about the server, and one about what the user last did.

import { button, byId, element } from "./dom.js";

class Notice {
  #node;
  #said = "";

  /** @param {string} id */
  constructor(id) {
    this.#node = byId(id, HTMLElement);
  }

  /** @param {string} headline @param {string} detail @param {Record<string, () => unknown>} actions */
  show(headline, detail, actions = {}, tone = "failed") {
    const buttons = Object.entries(actions).map(([label, act]) => button(label, act));
    if (this.#said === headline + detail && !buttons.length) return; // or a screen reader would say it again
    this.#said = headline + detail;
    const words = element("p", "", element("strong", "", headline), " ", detail);
    this.#node.replaceChildren(element("div", `notice ${tone}`, words, ...buttons));
  }

  clear() {
    this.#said = "";
    this.#node.replaceChildren();
  }
}

export const serverNotice = new Notice("server-notice");
export const notice = new Notice("notice");
