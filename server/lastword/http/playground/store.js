// Keeps the conversations in this browser, a record for each turn. Its tabs share them.

/** @import {Mode, Turn} from "./conversation.js" */

const TURNS = "turns";
const tabs = new BroadcastChannel("lastword");

/** @type {Promise<IDBDatabase>} */
const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("lastword");
  opening.onupgradeneeded = () => opening.result.createObjectStore(TURNS);
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

/** @param {Mode} mode @param {number} start */
const from = (mode, start) => IDBKeyRange.bound([mode, start], [mode, Infinity]);

/** @param {Mode} mode @returns {Promise<Turn[]>} */
export async function load(mode) {
  const reading = (await database).transaction(TURNS).objectStore(TURNS).getAll(from(mode, 0));
  return new Promise((resolve, reject) => {
    reading.onsuccess = () => resolve(reading.result);
    reading.onerror = () => reject(reading.error);
  });
}

/** @param {Mode} mode @param {Turn[]} turns @param {number} start is the first that may have changed */
export async function save(mode, turns, start) {
  const writing = (await database).transaction(TURNS, "readwrite");
  const store = writing.objectStore(TURNS);
  store.delete(from(mode, start));
  for (let index = start; index < turns.length; index++) store.put(turns[index], [mode, index]);
  await new Promise((resolve, reject) => {
    writing.oncomplete = resolve;
    writing.onabort = () => reject(writing.error);
  });
  const last = turns.at(-1);
  if (!last || last.answer.ending) tabs.postMessage(mode);
}

/** @param {(mode: Mode) => void} act is called when another tab has changed a conversation */
export function watch(act) {
  tabs.onmessage = (event) => act(event.data);
}

/** Small things, such as the settings and an unsent message. @param {string} name */
export function recall(name) {
  try {
    return localStorage.getItem(`lastword.${name}`);
  } catch {
    return null;
  }
}

/** @param {string} name @param {string} value */
export function remember(name, value) {
  try {
    localStorage.setItem(`lastword.${name}`, value);
  } catch {} // If storage is forbidden or full, `save` fails too, and the user is told then.
}
