// Which chat and character this is. SillyTavern has only file names, which change, and metadata, which is copied.

import { changeSettings, randomHex, settings, tavern } from "./tavern.js";

/** @returns {Place | undefined} Nothing on the welcome screen, or in a temporary chat. */
export function currentPlace() {
  const { characters, characterId, groupId, chatId, chatMetadata } = tavern();
  const owner = groupId || characters[Number(characterId)]?.avatar;
  if (!owner || !chatId) return undefined;
  return { owner, isGroup: Boolean(groupId), file: String(chatId), integrity: chatMetadata.integrity };
}

/** @param {Place | undefined} a @param {Place | undefined} b */
export function isSamePlace(a, b) {
  return a?.owner === b?.owner && a?.file === b?.file && a?.integrity === b?.integrity;
}

export const chatLabel = () => tavern().chatMetadata.storysofar ?? {};

/** @param {ChatLabel} change */
export function changeChatLabel(change) {
  tavern().chatMetadata.storysofar = { ...chatLabel(), ...change };
  tavern().saveMetadataDebounced();
}

export const newChatId = () => `st-${randomHex(12)}`;

/** Gives the open chat this id. @param {string} id @param {Place} place @param {string} [parent] */
export function assignId(id, place, parent) {
  changeChatLabel({ id, parent });
  changeSettings(({ places }) => {
    places[id] = { ...place };
  });
}

/**
 * Makes sure that the chat at `place` has an id of its own. A renamed chat keeps its id. A branch or a copy has
 * inherited another chat's, which becomes its parent.
 * @param {Place} place
 */
export async function ensureId(place) {
  const { id, parent } = chatLabel();
  const known = id ? settings().places[id] : undefined;
  if (isSamePlace(known, place)) return;
  const isRenamed = known && known.integrity === place.integrity && !(await stillExists(known));
  if (!isSamePlace(place, currentPlace())) return;
  if (id && isRenamed) assignId(id, place, parent);
  else assignId(newChatId(), place, id);
}

/**
 * Lists the chat of a deleted file for erasing.
 * @param {string} file @param {boolean} isGroup
 */
export async function noteDeleted(file, isGroup) {
  for (const [id, place] of Object.entries(settings().places)) {
    // Another character may have a file of the same name, and a group's chats are reported even if deleting it failed.
    if (place.file !== file || place.isGroup !== isGroup || (await stillExists(place))) continue;
    changeSettings((saved) => {
      delete saved.places[id];
      saved.deleted = [...(saved.deleted ?? []), id];
    });
  }
}

/**
 * Follows a rename at once, or a later file of the old name could be taken for this chat when it is deleted.
 * @param {{avatarId?: string, groupId?: string, oldFileName: string, newFileName: string}} event
 */
export function moveChat({ avatarId, groupId, oldFileName, newFileName }) {
  changeSettings(({ places }) => {
    for (const place of Object.values(places)) {
      if (place.owner !== (groupId || avatarId) || `${place.file}.jsonl` !== oldFileName) continue;
      // The event has the name as it was typed, and SillyTavern has dropped what a file name cannot hold.
      place.file = newFileName.replace(/[/\\?<>:*|"]|\.jsonl$/g, "");
    }
  });
}

/** @param {Place} place */
async function stillExists({ owner, isGroup, file }) {
  if (isGroup) return (await askTavern("/api/chats/group/get", { id: file })).length > 0;
  const files = await askTavern("/api/characters/chats", { avatar_url: owner, simple: true });
  return Array.isArray(files) && files.some((each) => each.file_id === file);
}

/** @param {string} path @param {object} body */
async function askTavern(path, body) {
  const headers = tavern().getRequestHeaders();
  return (await fetch(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** The character or the group. @param {Place} place */
export function characterAt({ owner, isGroup }) {
  const { groups, characters } = tavern();
  const found = isGroup ? groups.find(({ id }) => id === owner) : characters.find(({ avatar }) => avatar === owner);
  if (!settings().characters[owner]) {
    changeSettings((saved) => {
      saved.characters[owner] = randomHex(12);
    });
  }
  return { id: settings().characters[owner], name: found?.name || owner };
}

/** A character's id and chats follow its avatar file. @param {string} from @param {string} [to] None if deleted. */
export function moveCharacter(from, to) {
  changeSettings(({ characters, places }) => {
    for (const place of Object.values(places)) {
      if (to && place.owner === from) place.owner = to;
    }
    if (to && characters[from]) characters[to] = characters[from];
    delete characters[from];
  });
}
