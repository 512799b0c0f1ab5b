// The storysofar extension for SillyTavern. It sends the story, applies the server's plan and shows the memory.

import { changes, eraseDeleted, openChat, refreshSoon } from "./chat.js";
import { addDrawer } from "./drawer.js";
import { moveCharacter, moveChat, noteDeleted } from "./identity.js";
import { addPinButtons, markFolded } from "./messages.js";
import { tavern } from "./tavern.js";
import { finishPrompt, fold, markRequest, onChatPrompt, onTextPrompt } from "./turn.js";
import { find } from "./widgets.js";

const { eventSource: events, eventTypes: types } = tavern();

function followTheChat() {
  events.on(types.CHAT_CHANGED, () => {
    finishPrompt();
    openChat();
  });
  for (const type of [types.MESSAGE_UPDATED, types.MESSAGE_SWIPED, types.GENERATION_ENDED]) {
    events.on(type, () => refreshSoon());
  }
  // Hiding a message fires no event, so the page is watched. That also covers new and deleted messages.
  const watcher = () =>
    new MutationObserver(() => {
      markFolded();
      refreshSoon();
    });
  watcher().observe(find("#chat"), { childList: true });
  watcher().observe(find("#chat"), { subtree: true, attributeFilter: ["is_system"] });
  changes.addEventListener("change", markFolded);
  for (const type of [types.CHAT_DELETED, types.GROUP_CHAT_DELETED]) {
    // SillyTavern waits for its listeners, and must not wait for the server.
    events.on(type, (/** @type {string} */ file) => {
      noteDeleted(file, type === types.GROUP_CHAT_DELETED).then(eraseDeleted);
    });
  }
  events.on(types.CHAT_RENAMED, moveChat);
  events.on(types.CHARACTER_RENAMED, moveCharacter);
  events.on(types.CHARACTER_DELETED, (/** @type {{character: {avatar: string}}} */ { character }) =>
    moveCharacter(character.avatar),
  );
}

function foldPrompts() {
  globalThis.storysofarFold = fold;
  // Before any script that squashes the history.
  events.makeFirst(types.CHAT_COMPLETION_PROMPT_READY, onChatPrompt);
  events.on(types.GENERATE_BEFORE_COMBINE_PROMPTS, onTextPrompt);
  events.on(types.GENERATE_AFTER_DATA, (/** @type {unknown} */ _data, /** @type {boolean} */ dryRun) => {
    if (!dryRun) finishPrompt();
  });
  events.makeLast(types.CHAT_COMPLETION_SETTINGS_READY, markRequest);
}

// It may be installed twice, once from git and once from a ZIP.
if (!globalThis.storysofarFold) {
  followTheChat();
  foldPrompts();
  addPinButtons();
  addDrawer();
  openChat();
}
