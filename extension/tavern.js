// SillyTavern's context, and the settings that it saves for us.

/** The context is a snapshot, so get it again after every wait. */
export const tavern = () => SillyTavern.getContext();

export function settings() {
  const { extensionSettings } = tavern();
  extensionSettings.storysofar ??= { connections: {}, places: {}, characters: {} };
  return extensionSettings.storysofar;
}

/** @param {(settings: Settings) => void} change */
export function changeSettings(change) {
  change(settings());
  tavern().saveSettingsDebounced();
}

export const isGenerating = () => Boolean(document.body.dataset.generating || document.body.dataset.swiping);

/** @param {number} bytes */
export function randomHex(bytes) {
  return Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (n) => n.toString(16).padStart(2, "0")).join("");
}
