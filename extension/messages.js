// What we add to the chat's messages: a mark on those that are folded, and a button that pins one.

import { activeChat } from "./chat.js";
import { askForPin } from "./memory.js";
import { tavern } from "./tavern.js";
import { element, find } from "./widgets.js";
import { words } from "./words.js";

export function addPinButtons() {
  const mark = element("i", { className: "ssf-mark fa-solid fa-box-archive", title: words.foldedMessage });
  const pin = element("div", { className: "mes_button ssf-pin fa-solid fa-thumbtack", title: words.pinMessage });
  for (const message of document.querySelectorAll("#message_template .mes, #chat .mes")) {
    message.querySelector(".name_text")?.after(mark.cloneNode());
    message.querySelector(".extraMesButtons")?.prepend(pin.cloneNode());
  }
  // SillyTavern clones the template for each message, which drops listeners.
  find("#chat").addEventListener("click", ({ target }) => {
    const id = target instanceof Element && target.closest(".ssf-pin")?.closest(".mes")?.getAttribute("mesid");
    const message = id && tavern().chat[Number(id)];
    const chat = activeChat();
    if (chat && message) askForPin(chat, `${message.name}: ${message.mes}`);
  });
}

export function markFolded() {
  const chat = activeChat();
  const folded = chat?.plan?.omit ?? [];
  find("#chat").classList.toggle("ssf-active", Boolean(chat));
  for (const message of document.querySelectorAll("#chat .mes")) {
    const position = Number(message.getAttribute("mesid"));
    const isFolded = folded.some(([start, end]) => start <= position && position < end);
    message.classList.toggle("ssf-folded", isFolded);
  }
}
