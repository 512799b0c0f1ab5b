// Applies the server's plan to SillyTavern's prompt, and measures the room that the preset leaves.

import { promptManager } from "/scripts/openai.js";
import { tavern } from "./tavern.js";

// SillyTavern's numbers for an extension prompt's position, role and greatest depth.
const IN_CHAT = 1;
const [SYSTEM, USER] = [0, 1];
const MOST_DEPTH = 10_000;

const KEY_PREFIX = "storysofar_";

const isChatCompletion = () => tavern().mainApi === "openai";

/** The tokens of the last prompt that were not history. */
let presetTokens = 0;

/** @param {number} limit The context less the reply. */
export const roomWithin = (limit) => Math.max(0, Math.floor(limit - presetTokens));

/**
 * Folded messages are blanked and not removed, as World Info's timers and all depths count this array. Our texts are
 * extension prompts, which shift no depth, pass no regex and trigger no World Info.
 * @param {Plan} plan
 * @param {TavernMessage[]} items
 * @param {(number | undefined)[]} positions Each item's position in the chat.
 * @param {string} type
 */
export function applyPlan(plan, items, positions, type) {
  const { name1, symbols, chatCompletionSettings, setExtensionPrompt } = tavern();
  // Chat Completion skips an empty narrator, but stops at an ignored message. Text Completion needs it ignored.
  const extra = { type: "narrator", [symbols.ignore]: !isChatCompletion() };
  positions.forEach((position = -1, at) => {
    if (plan.omit.some(([start, end]) => start <= position && position < end)) {
      // The items share their `extra` with the saved chat, so they are replaced and never changed.
      items[at] = { name: name1, mes: "", index: items[at]?.index, extra: { ...extra } };
    }
  });
  // With a prefill, SillyTavern takes the continued message out before it counts depths.
  const uncounted = isChatCompletion() && type === "continue" && chatCompletionSettings.continue_prefill ? 1 : 0;
  plan.insert.forEach(({ before, text }, number) => {
    const next = positions.findIndex((position = -1) => position >= before);
    const depth = next < 0 ? 0 : Math.min(Math.max(0, items.length - next - uncounted), MOST_DEPTH);
    // Some models move system messages to the top, which would break the cache on every turn.
    const role = isChatCompletion() ? USER : SYSTEM;
    // Prompts of one depth go in the order of their keys.
    setExtensionPrompt(KEY_PREFIX + String(number).padStart(4, "0"), inert(text), IN_CHAT, depth, false, role);
  });
}

export function clearInserts() {
  const { extensionPrompts } = tavern();
  for (const key of Object.keys(extensionPrompts)) {
    if (key.startsWith(KEY_PREFIX)) delete extensionPrompts[key];
  }
}

/** A zero-width space breaks up all that either macro engine would act on. @param {string} text */
function inert(text) {
  return text.trim().replace(/\{(?=\{)|\\(?=[{}])|<(?=(user|bot|char|group|charifnotgroup)>)/gi, "$&\u200b");
}

/** @param {CountedMessage} message */
const isHistory = ({ identifier = "" }) => /chatHistory-\d+$/.test(identifier);

/** @param {CountedMessage[]} messages */
const tokensOf = (messages) => messages.reduce((sum, message) => sum + message.tokens, 0);

/** @param {PromptMessage} message */
const textIn = ({ content }) => (typeof content === "string" ? content : "");

const countedPrompt = () => promptManager.messages.flatten().filter((message) => message.content || message.tool_calls);

/**
 * Chat Completion trims the oldest history first, which is our background. This puts it back in place of the oldest
 * messages that were kept. Text Completion never trims an extension prompt.
 * @param {PromptMessage[]} prompt
 * @param {Plan} plan
 * @param {number} limit
 */
export async function restoreBackground(prompt, plan, limit) {
  const counted = countedPrompt();
  const content = plan.insert
    .flatMap(({ kind, text }) => (kind === "background" ? [inert(text)] : []))
    .filter((text) => !counted.some((message) => textIn(message).includes(text)))
    .join("\n");
  const start = counted.findIndex(isHistory);
  const place = prompt.findIndex((message) => message.content === counted[start]?.content);
  if (!content || start < 0 || place < 0) return;
  const excess = tokensOf(counted) + (await tavern().getTokenCountAsync(content)) - limit;
  const newest = counted.findLastIndex((message) => isHistory(message) && message.role === "user");
  // A tool's result has no history identifier, so the cut never parts it from its call.
  const end = counted.findIndex(
    (message, at) => at >= start && at <= newest && isHistory(message) && tokensOf(counted.slice(start, at)) >= excess,
  );
  if (end >= 0) prompt.splice(place, end - start, { role: "user", content });
}

/** @param {TavernMessage[]} items @param {Plan} plan */
export function measureChatPreset(items, plan) {
  // Examples only fill what the history leaves, unless they are pinned.
  const { pin_examples } = tavern().powerUserSettings;
  const counted = countedPrompt().filter(
    ({ identifier }) => pin_examples || !identifier?.startsWith("dialogueExamples"),
  );
  // The history also holds notes and World Info. They are the share of its text that did not come from the story.
  const history = counted.filter(isHistory);
  const storyLength = [...items.map((item) => item.mes), ...plan.insert.map((each) => each.text)].join("").length;
  const storyShare = Math.min(1, storyLength / (history.map(textIn).join("").length || 1));
  presetTokens = tokensOf(counted) - tokensOf(history) * storyShare;
}

/** @param {TextPromptParts} parts @param {Plan} plan */
export async function measureTextPreset({ storyString, jailbreak, finalMesSend }, plan) {
  const injected = finalMesSend.flatMap((each) => (each.injected ? [each.message] : [])).join("");
  const notes = plan.insert.reduce((rest, { text }) => rest.replace(inert(text), ""), injected);
  presetTokens = await tavern().getTokenCountAsync(storyString + notes + jailbreak);
}
