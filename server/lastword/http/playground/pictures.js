// Makes a file a picture that can be sent. A chat sends all of its pictures again with each message.

import { element } from "./dom.js";

/** @import {Picture} from "./conversation.js" */

const SERVER_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const UNCHANGED_BYTES = 1 << 20;
const LONGEST_SIDE = 2048;

/** Throws if the browser cannot read it. A large one is scaled down. @param {File} file @returns {Promise<Picture>} */
export async function pictureFrom(file) {
  const bitmap = await createImageBitmap(file); // which turns it as its EXIF says
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const isFit = scale === 1 && file.size <= UNCHANGED_BYTES && SERVER_TYPES.includes(file.type);
  const url = isFit ? await dataUrl(file) : redrawn(bitmap, scale);
  bitmap.close();
  return { name: file.name, url };
}

/** @param {ImageBitmap} bitmap @param {number} scale */
function redrawn(bitmap, scale) {
  const [width, height] = [Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale)];
  const canvas = Object.assign(element("canvas", ""), { width, height });
  const context = canvas.getContext("2d");
  if (!context) throw new Error("the browser has no canvas");
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.9);
}

/** @param {File} file @returns {Promise<string>} */
function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** @param {Picture} picture */
export function thumbnail({ name, url }) {
  return Object.assign(element("img", ""), { src: url, alt: name });
}
