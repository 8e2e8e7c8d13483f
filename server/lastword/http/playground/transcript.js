// The turns of one mode: kept in the browser, drawn, and followed to their end as they grow.

import { byId } from "./dom.js";
import { notice } from "./notice.js";
import { load, save } from "./store.js";
import { TurnView } from "./turn.js";

/** @import {Mode, Turn} from "./conversation.js" */
/** @import {Actions} from "./turn.js" */

const scroller = byId("scroller", HTMLElement);
let isAtEnd = true;
let lastTop = 0;

// Only scrolling up lets go of the end, since the end itself moves while an answer grows.
scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  isAtEnd = scrollHeight - scrollTop - clientHeight < 24 || (isAtEnd && scrollTop >= lastTop);
  lastTop = scrollTop;
});
scroller.addEventListener("click", () => {
  isAtEnd &&= document.body.classList.contains("is-running"); // what the user unfolds should stay in sight
});
const follower = new ResizeObserver(() => isAtEnd && scrollToEnd());
follower.observe(scroller);

export function scrollToEnd() {
  isAtEnd = true;
  scroller.scrollTop = scroller.scrollHeight;
}

export class Transcript {
  /** @type {Turn[]} */
  turns = [];
  /** @type {WeakMap<Turn, TurnView>} */
  #views = new WeakMap();
  #node;
  #actions;
  #isOverruling = false;

  /** @param {Mode} mode @param {Actions} actions */
  constructor(mode, actions) {
    this.mode = mode;
    this.#actions = actions;
    this.#node = byId(`${mode}-turns`, HTMLElement);
    follower.observe(this.#node);
  }

  async load() {
    const turns = await load(this.mode).catch(() => []);
    for (const { answer } of turns) answer.ending ??= { reason: "LEFT" };
    this.show(turns);
  }

  /** Another tab has changed what is stored, but this one's turns are to stand. */
  overrule() {
    this.#isOverruling = true;
  }

  /** @param {Turn[]} turns */
  show(turns) {
    this.turns = turns;
    this.draw();
  }

  /** @param {Turn[]} turns @param {number} start is the first that may have changed */
  set(turns, start) {
    this.show(turns);
    this.save(start);
  }

  /** @param {number} start */
  save(start) {
    const first = this.#isOverruling ? 0 : start;
    this.#isOverruling = false;
    return save(this.mode, this.turns, first).catch(() =>
      notice.show("This browser would not keep the conversation.", "A reload will lose it.", {}, "cut"),
    );
  }

  draw() {
    const nodes = this.turns.map((turn) => this.viewOf(turn).node);
    for (const node of [...this.#node.children]) if (!nodes.some((kept) => kept === node)) node.remove();
    nodes.forEach((node, index) => {
      if (!node.isConnected) this.#node.insertBefore(node, this.#node.children[index] ?? null);
    });
    for (const turn of this.turns) if (turn.answer.ending) this.viewOf(turn).update();
  }

  /** @param {Turn} turn */
  viewOf(turn) {
    const view = this.#views.get(turn) ?? new TurnView(turn, this.mode, this.#actions);
    this.#views.set(turn, view);
    return view;
  }
}
