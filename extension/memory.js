// The drawer's tabs, which show the memory and let the player correct it.

import { ask, box, button, checkbox, element, fill, hint, iconButton, toast } from "./widgets.js";
import { explain, words } from "./words.js";

/** @import { SyncedChat } from "./chat.js" */
/** @import { Child } from "./widgets.js" */

const FACTS_PER_PAGE = 50;
const SEARCH_DELAY_MS = 250;

/** @param {Child[]} children */
const text = (...children) => box("ssf-text", ...children);

/** @param {string} label */
const badge = (label) => element("span", { className: "ssf-badge" }, label);

/** @param {Child[]} content @param {Child[]} actions */
const row = (content, ...actions) => box("ssf-row", box("ssf-content", ...content), ...actions);

/** @param {string} value @param {string} ariaLabel */
const textArea = (value, ariaLabel) => element("textarea", { className: "text_pole", rows: 5, value, ariaLabel });

/**
 * Makes a change, then syncs so that the drawer shows it.
 * @param {SyncedChat} chat @param {string} method @param {string} path @param {object} [body]
 */
async function change(chat, method, path, body) {
  await chat.call(method, path, body);
  chat.preview().catch(console.warn);
}

/** @param {SyncedChat} chat @param {string} draft */
export function askForPin(chat, draft) {
  const input = textArea(draft, words.pin);
  return ask(words.addPin, words.pin, [hint(words.pinHint), input], async () => {
    await change(chat, "POST", "/pins", { text: input.value });
    toast("success", words.pinned);
  });
}

/** @param {Fact} fact */
const pathOf = (fact) => `/facts/${encodeURIComponent(fact.id)}`;

/** @param {SyncedChat} chat @param {Fact} fact */
function factRow(chat, fact) {
  const path = pathOf(fact);
  const correct = () => {
    const subject = element("input", { className: "text_pole", value: fact.subject });
    const input = textArea(fact.text, words.fact);
    const lasting = checkbox(words.lastingHint, { checked: fact.lasting });
    const fields = [
      element("label", {}, words.subject, subject),
      element("label", {}, words.fact, input),
      lasting.label,
    ];
    return ask(words.correctFact, words.save, fields, () =>
      change(chat, "PATCH", path, { subject: subject.value, text: input.value, lasting: lasting.input.checked }),
    );
  };
  const pin = iconButton("thumbtack", fact.pinned ? words.unpin : words.pin, () =>
    change(chat, "PATCH", path, { pinned: !fact.pinned }),
  );
  pin.ariaPressed = String(Boolean(fact.pinned));
  return row(
    [
      box(
        "ssf-heading",
        element("b", {}, fact.subject),
        fact.in_prompt && badge(words.inPrompt),
        fact.lasting && badge(words.lasting),
      ),
      text(fact.text),
    ],
    iconButton("pencil", words.correctFact, correct),
    pin,
    iconButton("trash-can", words.deleteFact, () => change(chat, "DELETE", path)),
  );
}

/**
 * A fact that the player deleted, or whose correction no longer holds because its messages have changed.
 * @param {SyncedChat} chat @param {Fact} fact @param {boolean} isOutdated
 */
function unusedFactRow(chat, fact, isOutdated) {
  const heading = box(
    "ssf-heading",
    element("b", {}, fact.subject),
    badge(isOutdated ? words.outdated : words.deleted),
  );
  const made = row(
    [heading, text(fact.text)],
    iconButton("rotate-left", words.useAgain, () => change(chat, "PATCH", pathOf(fact), { removed: false })),
    isOutdated && iconButton("xmark", words.dismiss, () => change(chat, "DELETE", pathOf(fact))),
  );
  made.classList.toggle("ssf-deleted", !isOutdated);
  return made;
}

/** @param {SyncedChat} chat @param {Pin} pin */
function pinRow(chat, pin) {
  const unpin = () => change(chat, "DELETE", `/pins/${pin.id}`);
  return row(
    [pin.carried && badge(words.carried), text(pin.text)],
    iconButton("trash-can", words.unpin, () => ask(words.unpin, words.delete, [text(pin.text)], unpin)),
  );
}

/** The elements last as long as the page, so a search that is being typed survives every sync. */
export class MemoryTabs {
  /** @type {"story" | "facts" | "pins" | "recalled"} */
  #tab = "story";
  /** @type {SyncedChat | undefined} */
  #chat;
  #factLimit = FACTS_PER_PAGE;
  #loads = 0;
  #list = element("div", { className: "ssf-list", role: "tabpanel" });
  #search = element("input", { type: "search", className: "text_pole", placeholder: words.searchFacts });
  #tabs = /** @type {const} */ (["story", "facts", "pins", "recalled"]).map((name) => {
    const onclick = () => {
      this.#tab = name;
      this.#list.replaceChildren();
      this.#load();
    };
    return element("button", { type: "button", role: "tab", name, onclick }, words.tabs[name]);
  });
  element = box(
    "ssf-memory",
    element("div", { className: "ssf-tabs", role: "tablist" }, ...this.#tabs),
    this.#search,
    this.#list,
  );

  constructor() {
    let timer = 0;
    this.#search.oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.#load(), SEARCH_DELAY_MS);
    };
  }

  /** @param {SyncedChat} chat */
  show(chat) {
    if (chat !== this.#chat) {
      this.#chat = chat;
      this.#factLimit = FACTS_PER_PAGE;
      this.#search.value = "";
      this.#list.replaceChildren();
    }
    this.#load();
  }

  async #load() {
    for (const tab of this.#tabs) tab.ariaSelected = String(tab.name === this.#tab);
    this.#search.hidden = this.#tab !== "facts";
    if (!this.#chat) return;
    const load = ++this.#loads;
    const rows = await this[this.#tab](this.#chat).catch((error) => [hint(explain(error))]);
    if (load === this.#loads) fill(this.#list, ...rows);
  }

  /** @param {SyncedChat} chat @returns {Promise<Child[]>} */
  async story(chat) {
    /** @type {{recaps: Recap[]}} */
    const { recaps } = await chat.call("GET", "/recaps");
    const rows = recaps.map((recap) => row([badge(words.messages(recap.messages_covered)), text(recap.text)]));
    return rows.length ? rows : [hint(words.noStory)];
  }

  /** @param {SyncedChat} chat @returns {Promise<Child[]>} */
  async facts(chat) {
    const q = this.#search.value.trim();
    /** @type {Record<"facts" | "removed" | "outdated", Fact[]>} */
    const { facts, removed, outdated } = await chat.call("GET", `/facts?${new URLSearchParams({ q })}`);
    const showMore = () => {
      this.#factLimit += FACTS_PER_PAGE;
      return this.#load();
    };
    return [
      outdated.length > 0 && hint(words.outdatedHint),
      ...outdated.map((fact) => unusedFactRow(chat, fact, true)),
      ...facts.slice(0, this.#factLimit).map((fact) => factRow(chat, fact)),
      facts.length > this.#factLimit && button("angles-down", words.showMore, showMore),
      !facts.length && hint(q ? words.noMatch : words.noFacts),
      ...removed.map((fact) => unusedFactRow(chat, fact, false)),
    ];
  }

  /** @param {SyncedChat} chat @returns {Promise<Child[]>} */
  async pins(chat) {
    /** @type {{pins: Pin[]}} */
    const { pins } = await chat.call("GET", "/pins");
    return [
      ...pins.map((pin) => pinRow(chat, pin)),
      !pins.length && hint(words.noPins),
      button("plus", words.addPin, () => askForPin(chat, "")),
    ];
  }

  /** @param {SyncedChat} chat @returns {Promise<Child[]>} */
  async recalled(chat) {
    const rows = chat.recalled.map((each) => row([badge(words[each.kind]), text(each.text)]));
    return rows.length ? rows : [hint(words.noRecall)];
  }
}
