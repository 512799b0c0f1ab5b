// Reads SillyTavern's messages into the story that the server takes.

import { tavern } from "./tavern.js";

/**
 * How long each message was after the preset's scripts, on the last turn. Running the scripts ourselves between turns
 * would run their macros too.
 * @type {WeakMap<TavernMessage, {text: string, length: number}>}
 */
const measured = new WeakMap();

/** @type {WeakMap<TavernMessage, {date: string | number, time: string | undefined}>} */
const parsedDates = new WeakMap();

/** @type {Map<string, string>} */
const attachments = new Map();

/** The filter that `Generate` applies before it calls the interceptor. */
function promptFilter() {
  const sendsTools = tavern().isToolCallingSupported();
  /** @param {TavernMessage} message */
  return (message) => !message.is_system || (sendsTools && Array.isArray(message.extra?.tool_invocations));
}

/**
 * Ties the interceptor's items to the chat, and notes their sizes.
 * @param {TavernMessage[]} items
 * @param {string} type
 * @returns {{messages: TavernMessage[], positions: (number | undefined)[]}} The chat up to the turn to be answered,
 *   and each item's position in it. An item that another extension added has none.
 */
export function readTurn(items, type) {
  const { chat, symbols } = tavern();
  const isSent = promptFilter();
  const visible = chat.flatMap((message, position) => (isSent(message) ? [position] : []));
  const messages = chat.slice(0, type === "swipe" ? visible.pop() : chat.length);
  const positions = items.map((item) => (item.index === undefined ? undefined : visible[item.index]));
  const itemAt = new Map(items.map((item, at) => [positions[at], item]));
  messages.forEach((message, position) => {
    if (message.is_system) return;
    const item = itemAt.get(position);
    measured.set(message, { text: message.mes, length: !item || item.extra?.[symbols.ignore] ? 0 : item.mes.length });
  });
  return { messages, positions };
}

/** @param {TavernMessage[]} messages @returns {Promise<StoryMessage[]>} */
export async function storyOf(messages) {
  const isSent = promptFilter();
  for (const file of messages.flatMap((message) => message.extra?.files ?? [])) {
    if (file.text || attachments.has(file.url)) continue;
    const response = await fetch(file.url);
    attachments.set(file.url, response.ok ? await response.text() : "");
  }
  return messages.map((message) => {
    const content = textOf(message);
    const size = measured.get(message);
    const isSpoken = message.extra?.type !== "narrator" && !isNotice(message);
    return {
      role: !isSpoken ? "system" : message.is_user ? "user" : "assistant",
      content,
      name: (isSpoken && message.name) || undefined,
      hidden: isSent(message) ? undefined : true,
      created_at: timeOf(message),
      sent_length: size && size.text === message.mes && size.length !== content.length ? size.length : undefined,
    };
  });
}

/**
 * Comments and help pages were never for the model, so their text stays out even where hidden messages are remembered.
 * @param {TavernMessage} message
 */
function isNotice({ is_system, extra }) {
  return is_system && extra?.type && !["narrator", "assistant_message"].includes(extra.type);
}

/** All that a fold takes out of the prompt with this message. @param {TavernMessage} message */
function textOf(message) {
  const { tool_invocations: calls, files, media } = message.extra ?? {};
  if (Array.isArray(calls)) return calls.map((call) => `${call.name}(${call.parameters}): ${call.result}`).join("\n");
  if (isNotice(message)) return "";
  const attached = (files ?? []).map((file) => file.text || attachments.get(file.url));
  const captions = [message.extra, ...(media ?? [])].map((each) => each?.append_title && each.title);
  return [...attached, message.mes, ...captions].filter(Boolean).join("\n\n");
}

/** @param {TavernMessage} message */
function timeOf(message) {
  const date = message.send_date;
  if (!date) return undefined;
  if (parsedDates.get(message)?.date !== date) {
    const moment = tavern().timestampToMoment(date);
    parsedDates.set(message, { date, time: moment.isValid() ? moment.toISOString() : undefined });
  }
  return parsedDates.get(message)?.time;
}

/** How many messages at the start are unchanged. @param {StoryMessage[]} before @param {StoryMessage[]} now */
export function sharedStart(before, now) {
  const fields = /** @type {const} */ (["content", "role", "name", "hidden", "sent_length"]);
  const changed = now.findIndex((message, at) => fields.some((field) => message[field] !== before[at]?.[field]));
  return changed < 0 ? now.length : changed;
}
