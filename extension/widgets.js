// Builds the page's elements. Strings always become text nodes, so no text of a chat is ever read as HTML.

import { tavern } from "./tavern.js";
import { explain, words } from "./words.js";

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {object} properties
 * @param {Child[]} children
 */
export function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  fill(made, ...children);
  return made;
}

/** Replaces an element's children. @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/** @param {string} className @param {Child[]} children */
export const box = (className, ...children) => element("div", { className }, ...children);

/** @param {Child[]} children */
export const hint = (...children) => element("p", { className: "ssf-hint" }, ...children);

/** @param {string} name One of Font Awesome's, which SillyTavern has. */
export const icon = (name) => element("i", { className: `fa-solid fa-${name}`, ariaHidden: "true" });

/** @param {string} text @param {string} href */
export const link = (text, href) => element("a", { href, target: "_blank", rel: "noreferrer" }, text);

/** @param {string} selector */
export function find(selector) {
  const found = document.querySelector(selector);
  if (!found) throw new Error(`SillyTavern's page has no ${selector}.`);
  return found;
}

/** @param {"info" | "success" | "warning"} kind @param {string} text */
export function toast(kind, text) {
  toastr[kind](text, words.name, { escapeHtml: true, timeOut: kind === "success" ? 4000 : 12_000 });
}

/** Runs what the player asked for, and tells them if it failed. @param {() => unknown} action */
export async function attempt(action) {
  try {
    await action();
    return true;
  } catch (error) {
    toast("warning", explain(error));
    return false;
  }
}

/** It is disabled while its action runs. @param {string} symbol @param {string} label @param {() => unknown} action */
export function button(symbol, label, action) {
  const made = element("button", { type: "button", className: "menu_button" }, icon(symbol), label);
  made.onclick = async () => {
    made.disabled = true;
    await attempt(action);
    made.disabled = false;
  };
  return made;
}

/** @param {string} symbol @param {string} label @param {() => unknown} action */
export function iconButton(symbol, label, action) {
  return Object.assign(button(symbol, "", action), { className: "ssf-icon", title: label, ariaLabel: label });
}

/** @param {string} label @param {Partial<HTMLInputElement>} properties */
export function checkbox(label, properties) {
  const input = element("input", { type: "checkbox", ...properties });
  return { input, label: element("label", { className: "checkbox_label" }, input, element("span", {}, label)) };
}

/**
 * Asks in a popup. It stays open if the action fails, so nothing that was typed is lost.
 * @param {string} title @param {string} confirm @param {Child[]} content @param {() => unknown} action
 */
export function ask(title, confirm, content, action) {
  const { Popup, POPUP_TYPE, POPUP_RESULT } = tavern();
  return new Popup(box("ssf ssf-form", element("h3", {}, title), ...content), POPUP_TYPE.CONFIRM, "", {
    okButton: confirm,
    cancelButton: words.cancel,
    onClosing: async ({ result }) => result !== POPUP_RESULT.AFFIRMATIVE || attempt(action),
  }).show();
}
