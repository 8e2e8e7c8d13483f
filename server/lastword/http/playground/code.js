// A block of code. Its colours come from what most languages share, and only ever wrap its text.

import { copyButton, element, scrolling } from "./dom.js";

const KEYWORDS =
  `and as async await begin break by case catch class const continue def default defer delete do done
  elif else end enum esac except export extends false fi finally fn for from func function group if impl import in
  insert interface into is join lambda let match mut new nil none not null on or order package pass private pub
  public raise return select self static struct switch then this throw trait true try update use var void where
  while with yield`.split(/\s+/);

/** Languages, by the comments that they have. @type {[string, RegExp][]} */
const COMMENTS = [
  ["python py ruby rb bash sh shell zsh yaml yml toml r perl dockerfile makefile", /(?<!\S)#.*/],
  [
    "c cpp c++ csharp cs go java javascript js jsx json kotlin php rust scala swift typescript ts tsx",
    /\/\/.*|\/\*[\s\S]*?(?:\*\/|$)/,
  ],
  ["sql lua haskell", /--.*/],
];
const STRING = /"""[\s\S]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"|(?<![&<])'(?:\\.|[^'\\\n])*'|`[^`]*`/;
const NUMBER = /\b\d[\w.]*/;
const KINDS = ["comment", "string", "number", "keyword"];

/** @param {string} code @param {string} language */
export function codeBlock(code, language) {
  const text = element("code", "");
  for (const part of coloured(code.replace(/\n$/, ""), language.toLowerCase())) text.append(part);
  const copy = copyButton(() => code);
  const caption = element("figcaption", "", element("span", "", language || "text"), copy);
  return element("figure", "code", caption, scrolling("pre", text));
}

/** @param {string} code @param {string} language */
function* coloured(code, language) {
  const [, comment] = COMMENTS.find(([names]) => names.split(" ").includes(language)) ?? [];
  let end = 0;
  if (comment) {
    const kinds = [comment, STRING, NUMBER, /(?<![.\w])[a-z]+\b/].map(({ source }) => `(${source})`);
    for (const { 0: text, index, ...groups } of code.matchAll(new RegExp(kinds.join("|"), "gi"))) {
      const kind = KINDS.find((_, place) => groups[place + 1]) ?? "";
      if (kind === "keyword" && !isKeyword(text, language)) continue;
      yield* [code.slice(end, index), element("span", kind, text)];
      end = index + text.length;
    }
  }
  yield code.slice(end);
}

/** @param {string} word @param {string} language */
function isKeyword(word, language) {
  const ignoresCase = language === "sql" || /^(True|False|None)$/.test(word);
  return KEYWORDS.includes(ignoresCase ? word.toLowerCase() : word);
}
