// Makes and finds elements. Text reaches the page only as text nodes.

/** @typedef {Node | string | false | undefined} Child what is false or undefined is left out */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {Child[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child !== false && child !== undefined));
  return made;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id @param {new () => Kind} kind
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no #${id}`);
  return found;
}

/** @param {string} label @param {() => unknown} act */
export function button(label, act, className = "") {
  return Object.assign(element("button", className, label), { type: "button", onclick: () => act() });
}

/** Lets what is too wide be scrolled, by keyboard too. @param {"pre" | "div"} tag @param {Node} wide */
export function scrolling(tag, wide) {
  return Object.assign(element(tag, "scrolls", wide), { tabIndex: 0 });
}

/** Browsers have a clipboard only on localhost and over TLS. @param {() => string} text */
export function copyButton(text) {
  const made = button("Copy", async () => {
    made.textContent = await navigator.clipboard.writeText(text()).then(
      () => "Copied",
      () => "Not allowed",
    );
    setTimeout(() => made.replaceChildren("Copy"), 1500);
  });
  made.hidden = !isSecureContext;
  return made;
}

/** Leaves alone what is already so, which keeps a selection in it. @param {Node} node @param {string} text */
export function setText(node, text) {
  const [old, only] = [node.textContent ?? "", node.firstChild];
  if (only instanceof Text && text.startsWith(old)) only.appendData(text.slice(old.length));
  else node.textContent = text;
}
