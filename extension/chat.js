// The open chat: keeps the server's copy of it current, and holds what the server last answered.

import { changeChatLabel, characterAt, chatLabel, currentPlace, ensureId, isSamePlace } from "./identity.js";
import { call, connection, Failure } from "./server.js";
import { sharedStart, storyOf } from "./story.js";
import { changeSettings, isGenerating, settings, tavern } from "./tavern.js";
import { toast } from "./widgets.js";
import { words } from "./words.js";

const REFRESH_DELAY_MS = 400;
const FOLD_POLL_MS = 3000;

/** Fires `change` when there is something new to show. */
export const changes = new EventTarget();
export const announce = () => changes.dispatchEvent(new Event("change"));

export class SyncedChat {
  /** @type {string | undefined} It is unknown until the chat has been synced. */
  id;
  /** @type {Plan | undefined} */
  plan;
  /** @type {Plan["recalled"]} What the last turn recalled. */
  recalled = [];
  /** @type {Plan["backlog"]} */
  backlog = null;
  /** @type {Failure | undefined} Why the last sync failed. */
  failure;
  /** @type {number | undefined} The last turn's room. Without it, the server knows that we have measured nothing. */
  room;
  /** @type {{story: StoryMessage[], cursor: string} | undefined} */
  #uploaded;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();

  /** @param {Place} place */
  constructor(place) {
    this.place = place;
  }

  get isOpen() {
    return isSamePlace(this.place, currentPlace());
  }

  /**
   * Calls go one at a time, since each names the one before.
   * @param {TavernMessage[]} messages
   * @param {{preview: boolean, abandoned?: AbortSignal}} options
   * @returns {Promise<Plan | undefined>} Nothing if the chat was closed, or the call abandoned, before it began.
   */
  sync(messages, { preview, abandoned }) {
    const done = this.#queue.then(async () => {
      if (this.isOpen) await ensureId(this.place);
      const story = await storyOf(messages);
      if (!this.isOpen || chatLabel().off || abandoned?.aborted) return undefined;
      try {
        const plan = await this.#upload(story, preview);
        this.plan = plan;
        this.failure = undefined;
        if (plan.backlog) toast("info", words.backlog(plan.backlog));
        this.backlog = plan.backlog ?? (plan.folding || !plan.omit.length ? this.backlog : null);
        if (plan.folding) refreshSoon(FOLD_POLL_MS);
        return plan;
      } catch (error) {
        if (error instanceof Failure) this.failure = error;
        throw error;
      } finally {
        announce();
      }
    });
    this.#queue = done.catch(() => null);
    return done;
  }

  /** Syncs the chat as it stands, without counting a turn. */
  preview() {
    return this.sync([...tavern().chat], { preview: true });
  }

  /** Calls the dialog API for this chat. @param {string} method @param {string} path @param {object} [body] */
  async call(method, path, body) {
    if (!this.id) await this.preview();
    if (!this.id) throw new Failure("no_chat");
    return call(method, `/dialog/${this.id}${path}`, body);
  }

  /** Erases it on the server. It is turned off, or the next turn would send it all again. */
  async erase() {
    changeChatLabel({ off: true });
    await this.#queue;
    await this.call("DELETE", "");
    if (this.isOpen) changeChatLabel({ id: undefined, parent: undefined });
    openChat();
  }

  /** @param {StoryMessage[]} story @param {boolean} preview @returns {Promise<Plan>} */
  async #upload(story, preview) {
    const { id, parent } = chatLabel();
    const about = { parent, character: characterAt(this.place), title: this.place.file, room: this.room, preview };
    /** @param {object} messages */
    const post = (messages) => call("POST", `/dialog/${id}/sync`, { ...about, ...messages });
    const keep = sharedStart(this.#uploaded?.story ?? [], story);
    const plan = await (this.#uploaded && keep
      ? post({ since: this.#uploaded.cursor, keep, messages: story.slice(keep) }).catch((error) => {
          if (error.code !== "out_of_sync") throw error;
          return post({ messages: story });
        })
      : post({ messages: story }));
    this.id = id;
    this.#uploaded = { story, cursor: plan.cursor };
    return plan;
  }
}

/** @type {SyncedChat | undefined} */
let opened;
let refreshTimer = 0;

/** While SillyTavern is loading another chat there is none, as its messages and its metadata arrive separately. */
export const currentChat = () => (opened?.isOpen ? opened : undefined);

/** The open chat, if we are connected and it is not turned off. */
export const activeChat = () => (connection() && !chatLabel().off ? currentChat() : undefined);

/** Starts afresh with the chat that SillyTavern has open. */
export function openChat() {
  const place = currentPlace();
  opened = place && new SyncedChat(place);
  announce();
  refreshSoon();
  eraseDeleted();
}

/** Erases the server's copies of deleted chats. If it cannot be reached, that is tried again when a chat is opened. */
export async function eraseDeleted() {
  for (const id of connection() ? (settings().deleted ?? []) : []) {
    const failure = await call("DELETE", `/dialog/${id}?keep_carried=true`).catch((error) => error);
    if (failure instanceof Failure && !["no_such_dialog", "not_synced"].includes(failure.code)) return;
    changeSettings((saved) => {
      saved.deleted = saved.deleted?.filter((other) => other !== id);
    });
  }
}

/** A chat that has only been browsed has no id, and is not sent: folding it would cost money for nothing. */
export function refreshSoon(delay = REFRESH_DELAY_MS) {
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(() => {
    const chat = activeChat();
    if (!chat || !chatLabel().id || !tavern().chat.length) return;
    if (isGenerating() || document.hidden) refreshSoon(delay);
    else chat.preview().catch(console.warn);
  }, delay);
}
