// One generation, from SillyTavern's interceptor to the request that leaves.

import { activeChat, announce, currentChat, openChat } from "./chat.js";
import {
  applyPlan,
  clearInserts,
  measureChatPreset,
  measureTextPreset,
  restoreBackground,
  roomWithin,
} from "./prompt.js";
import { connection, Failure, httpUrl, isOurs } from "./server.js";
import { readTurn } from "./story.js";
import { tavern } from "./tavern.js";
import { toast } from "./widgets.js";
import { explain, words } from "./words.js";

const WAIT_MS = 5000;
/** These prompts are folded too, but what they produce is not the story's next reply. */
const SIDE_TYPES = ["quiet", "impersonate"];

/** @type {{plan: Plan, items: TavernMessage[], limit: number} | undefined} The folded prompt that is being built. */
let building;
/** @type {{id: string | undefined, type: string} | undefined} The folded request that has yet to leave. */
let leaving;
/** The player is told of trouble once, and again only after a turn that went well. */
let hasWarned = false;

/** @type {Interceptor} */
export async function fold(items, limit, abort, type = "normal") {
  if (items === building?.items) return; // Each installed copy's manifest calls this.
  finishPrompt();
  leaving = undefined;
  if (!currentChat()) openChat();
  const chat = activeChat();
  if (!chat) return;
  const { messages, positions } = readTurn(items, type);
  const preview = SIDE_TYPES.includes(type);
  chat.room = roomWithin(limit);
  try {
    const plan = await briefly((abandoned) => chat.sync(messages, { preview, abandoned }));
    if (plan && chat.isOpen) {
      applyPlan(plan, items, positions, type);
      building = { plan, items, limit };
      leaving = { id: chat.id, type };
      if (!preview) chat.recalled = plan.recalled;
      warnOnce(plan.problem && explain(plan.problem));
    }
  } catch (error) {
    if (error instanceof Failure) chat.failure = error;
    warnOnce(words.sentUnfolded(explain(error)));
  }
  // SillyTavern would put the reply into whichever chat is open now.
  if (!chat.isOpen) abort(true);
  announce();
}

/**
 * Stops waiting after a few seconds, or when the player presses Stop. A call that has begun goes on, so a long first
 * upload is there for the next turn.
 * @param {(abandoned: AbortSignal) => Promise<Plan | undefined>} start
 * @returns {Promise<Plan | undefined>}
 */
async function briefly(start) {
  const { eventSource, eventTypes } = tavern();
  const waiting = new AbortController();
  let stop = () => {};
  try {
    return await new Promise((resolve, reject) => {
      stop = () => resolve(undefined);
      eventSource.on(eventTypes.GENERATION_STOPPED, stop);
      setTimeout(() => reject(new Failure("slow")), WAIT_MS);
      start(waiting.signal).then(resolve, reject);
    });
  } finally {
    eventSource.removeListener(eventTypes.GENERATION_STOPPED, stop);
    waiting.abort();
  }
}

/** @param {string | null} trouble */
function warnOnce(trouble) {
  if (trouble && !hasWarned) toast("warning", trouble);
  hasWarned = Boolean(trouble);
}

/** @param {{chat: PromptMessage[], dryRun: boolean}} event */
export async function onChatPrompt({ chat, dryRun }) {
  if (!building || dryRun) return;
  measureChatPreset(building.items, building.plan);
  await restoreBackground(chat, building.plan, building.limit);
}

/** Counting may need the model's server, so the turn does not wait for it. @param {TextPromptParts} parts */
export function onTextPrompt(parts) {
  if (building && tavern().mainApi !== "openai") measureTextPreset(parts, building.plan).catch(console.warn);
}

/** Extension prompts would otherwise stay for other chats and other extensions' calls. */
export function finishPrompt() {
  building = undefined;
  clearInserts();
}

/**
 * Tells our proxy, if the request goes there, not to fold it again and which chat to bill.
 * @param {CompletionRequest} request
 */
export function markRequest(request) {
  const isFolded = leaving?.type === (request.type ?? "normal");
  const id = isFolded ? leaving?.id : "-";
  if (isFolded) leaving = undefined;
  if (!connection() || currentChat()?.failure?.code === "not_approved") return;
  for (const field of /** @type {const} */ (["custom_url", "reverse_proxy"])) {
    const url = httpUrl(request[field] ?? "");
    if (url && isOurs(url)) request[field] = `${url.origin}/synced/${id}${url.pathname.replace(/\/$/, "")}`;
  }
}
