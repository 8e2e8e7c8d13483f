// Draws one turn: what the user said, the model's thought, answer and calls, and how it ended.

import { hasQuestion, isEmpty } from "./conversation.js";
import { button, copyButton, element, setText } from "./dom.js";
import { MarkdownView } from "./markdown.js";
import { thumbnail } from "./pictures.js";
import { TokenView } from "./tokens.js";
import { figures, progressOf, whyItEnded } from "./words.js";

/** @import {Call, Mode, Turn} from "./conversation.js" */
/** @typedef {Record<"again" | "goOn" | "edit", () => void> & {giveResults: (results: string[]) => void}} Actions */

const CAN_GO_ON = ["MAX_TOKENS", "CANCELLED", "LEFT", "SHUTDOWN", "UNREACHABLE"];

export class TurnView {
  #turn;
  #mode;
  #actions;
  #thoughtTitle = element("summary", "");
  #thoughtText = element("p", "plain");
  #thought = element("details", "thought", this.#thoughtTitle, this.#thoughtText);
  #markdown = new MarkdownView();
  #completion = element("span", "answer");
  #calls = element("form", "calls");
  #ending = element("div", "ending");
  #buttons = element("div", "actions");
  #tokens;
  #wasThinking = false;

  /** @param {Turn} turn @param {Mode} mode @param {Actions} actions are offered on the last turn */
  constructor(turn, mode, actions) {
    this.#turn = turn;
    this.#mode = mode;
    this.#actions = actions;
    this.#tokens = new TokenView(turn.answer.tokens);
    const body =
      mode === "chat"
        ? this.#markdown.node
        : element("p", "plain completion", element("span", "prompt", turn.text), this.#completion);
    const parts = [this.#thought, body, this.#calls, this.#ending, this.#buttons, this.#tokens.node];
    const reply = element("div", "reply", element("h2", "", turn.answer.model), ...parts);
    this.node = element("article", "turn", mode === "chat" && hasQuestion(turn) && question(turn), reply);
    this.#calls.addEventListener("submit", (event) => {
      event.preventDefault();
      actions.giveResults([...this.#calls.querySelectorAll("input")].map((field) => field.value));
    });
    this.update();
  }

  /** @param {string} progress is shown until the answer has ended */
  update(progress = progressOf(this.#turn.answer, 0, 0)) {
    const { answer, isForgotten } = this.#turn;
    this.node.classList.toggle("forgotten", Boolean(isForgotten));
    this.#showThought();
    if (this.#mode === "chat") this.#markdown.show(answer.text);
    else setText(this.#completion, answer.text);
    this.#showCalls();
    this.#tokens.update();
    if (answer.ending) this.#showEnding();
    else {
      this.#ending.replaceChildren(element("p", "why running", progress));
      this.#buttons.replaceChildren();
    }
  }

  #showThought() {
    const { reasoning, text, calls, ending } = this.#turn.answer;
    const isAll = Boolean(reasoning) && !text && !calls.length;
    if (isAll !== this.#wasThinking) this.#thought.open = this.#wasThinking = isAll;
    this.#thought.hidden = !reasoning;
    setText(this.#thoughtTitle, isAll && !ending ? "Thinking…" : "Thought");
    setText(this.#thoughtText, reasoning);
  }

  #showCalls() {
    const { calls, ending } = this.#turn.answer;
    const drawn = JSON.stringify([calls, ending?.reason]);
    if (this.#calls.dataset.drawn === drawn) return; // so that a result that is being typed stays
    this.#calls.dataset.drawn = drawn;
    const wantsResults = ending?.reason === "TOOL_CALLS" && calls.some((call) => call.result === undefined);
    this.#calls.replaceChildren(...calls.map((call) => callCard(call, wantsResults)));
    if (wantsResults) {
      const label = calls.length > 1 ? "Send the results" : "Send the result";
      this.#calls.append(element("button", "primary if-last", label));
    }
  }

  #showEnding() {
    const { answer } = this.#turn;
    const { ending } = answer;
    if (!ending) return;
    const [tone, headline, detail] = whyItEnded(answer);
    const why = element("p", `why ${tone}`, element("strong", "", headline), " ", detail);
    this.#ending.replaceChildren(why);
    if ("seed" in ending) {
      why.title = `The API calls this ${ending.reason}.`;
      const items = figures(ending, answer.context).map(([figure, title]) =>
        Object.assign(element("li", "", figure), { title }),
      );
      this.#ending.append(element("ul", "figures", ...items));
    }
    if (!this.#buttons.hasChildNodes()) this.#offer(ending.reason);
  }

  /** @param {string} reason */
  #offer(reason) {
    const { answer } = this.#turn;
    const canGoOn = CAN_GO_ON.includes(reason) && !isEmpty(answer) && !answer.calls.length;
    const odds = button("Probabilities", () => {
      this.#tokens.node.hidden = !this.#tokens.node.hidden;
      odds.ariaExpanded = String(!this.#tokens.node.hidden);
      this.#tokens.update();
      this.#tokens.node.scrollIntoView({ block: "nearest" });
    });
    odds.ariaExpanded = String(!this.#tokens.node.hidden);
    const buttons = [
      canGoOn && button("Continue", this.#actions.goOn, "if-last suggested"),
      button("Run again", this.#actions.again, "if-last"),
      hasQuestion(this.#turn) && button("Edit", this.#actions.edit, "if-last"),
      answer.text !== "" && copyButton(() => answer.text),
      answer.tokens.length > 0 && odds,
    ];
    this.#buttons.replaceChildren(...buttons.filter((made) => made !== false));
  }
}

/** @param {Turn} turn */
function question({ text, pictures }) {
  const gallery = pictures.length > 0 && element("div", "pictures", ...pictures.map(thumbnail));
  return element("div", "question", element("h2", "unseen", "You"), gallery, element("p", "plain", text));
}

/** @param {Call} call @param {boolean} wantsResult */
function callCard(call, wantsResult) {
  const title = element("h3", "", "Tool call ", element("code", "", call.name));
  const card = element("section", "call", title, element("pre", "plain", call.arguments));
  if (call.result !== undefined) {
    card.append(element("h3", "", "Result"), element("pre", "plain", call.result));
  } else if (wantsResult) {
    const field = Object.assign(element("input", ""), {
      required: true,
      ariaLabel: `Result of ${call.name}`,
    });
    card.append(element("label", "if-last", "Nothing is run here. Write the result yourself:", field));
  }
  return card;
}
