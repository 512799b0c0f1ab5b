// The parts of SillyTavern 1.19 that we use, and the server's answers (docs/sync.md).

interface TavernMessage {
  name: string;
  mes: string;
  is_user?: boolean;
  /** It is hidden, or is a tool call or one of SillyTavern's own notices. */
  is_system?: boolean;
  send_date?: string | number;
  /** Only in the interceptor's copies: the place among the messages that are not hidden. */
  index?: number;
  extra?: {
    type?: string;
    title?: string;
    append_title?: boolean;
    media?: { title?: string; append_title?: boolean }[];
    files?: { url: string; text?: string }[];
    tool_invocations?: { name: string; parameters: string; result: string }[];
    [ignore: symbol]: boolean;
  };
}

/** A message of a Chat Completion prompt. */
interface PromptMessage {
  role: string;
  content?: unknown;
}

/** The same, as the prompt manager counts it. */
interface CountedMessage extends PromptMessage {
  /** A continued reply has none. */
  identifier?: string;
  tokens: number;
  tool_calls?: unknown;
}

interface CompletionRequest {
  type?: string;
  custom_url?: string;
  reverse_proxy?: string;
}

interface TextPromptParts {
  storyString: string;
  jailbreak: string;
  finalMesSend: { message: string; injected: boolean }[];
}

interface TavernContext {
  chat: TavernMessage[];
  chatId?: string;
  chatMetadata: { integrity?: string; storysofar?: ChatLabel };
  characterId?: string;
  characters: { avatar: string; name: string }[];
  groupId?: string | null;
  groups: { id: string; name: string; chats: string[] }[];
  name1: string;
  mainApi: string;
  chatCompletionSettings: { continue_prefill: boolean };
  powerUserSettings: { pin_examples: boolean };
  extensionSettings: { storysofar?: Settings };
  extensionPrompts: Record<string, unknown>;
  symbols: { ignore: symbol };
  eventTypes: Record<TavernEvent, string>;
  eventSource: Record<"on" | "makeFirst" | "makeLast" | "removeListener", Subscribe>;
  Popup: new (
    content: HTMLElement,
    type: number,
    value: string,
    options: { okButton: string; cancelButton: string; onClosing?(popup: { result: number }): Promise<boolean> },
  ) => { show(): Promise<unknown> };
  POPUP_TYPE: { CONFIRM: number };
  POPUP_RESULT: { AFFIRMATIVE: number };
  executeSlashCommandsWithOptions(text: string): Promise<unknown>;
  getCurrentLocale(): string;
  getRequestHeaders(): Record<string, string>;
  getTokenCountAsync(text: string): Promise<number>;
  isToolCallingSupported(): boolean;
  saveMetadataDebounced(): void;
  saveSettingsDebounced(): void;
  setExtensionPrompt(key: string, text: string, position: number, depth: number, scan: boolean, role: number): void;
  timestampToMoment(time: string | number): { isValid(): boolean; toISOString(): string };
}

type Subscribe = (event: string, listener: (...values: never[]) => unknown) => void;

type TavernEvent =
  | "APP_READY"
  | "CHARACTER_DELETED"
  | "CHARACTER_RENAMED"
  | "CHAT_CHANGED"
  | "CHAT_DELETED"
  | "CHAT_RENAMED"
  | "GROUP_CHAT_DELETED"
  | "CHAT_COMPLETION_PROMPT_READY"
  | "CHAT_COMPLETION_SETTINGS_READY"
  | "GENERATE_AFTER_DATA"
  | "GENERATE_BEFORE_COMBINE_PROMPTS"
  | "GENERATION_ENDED"
  | "GENERATION_STOPPED"
  | "MESSAGE_SWIPED"
  | "MESSAGE_UPDATED";

type Interceptor = (
  items: TavernMessage[],
  limit: number,
  abort: (now: boolean) => void,
  type?: string,
) => Promise<void>;

declare const SillyTavern: { getContext(): TavernContext; libs: { sha256(text: string): string } };
declare const toastr: Record<"info" | "success" | "warning", (text: string, title: string, options: object) => void>;
declare var storysofarFold: Interceptor | undefined;

declare module "*/openai.js" {
  export const promptManager: { messages: { flatten(): CountedMessage[] } };
}

/** What we keep in a chat's metadata. Its branches and copies inherit it. */
interface ChatLabel {
  id?: string;
  parent?: string;
  off?: boolean;
}

/** Where SillyTavern keeps a chat. */
interface Place {
  /** A character's avatar file, or a group's id. */
  owner: string;
  isGroup: boolean;
  file: string;
  /** It survives a rename and an export. A branch gets a new one. */
  integrity?: string;
}

interface Settings {
  /** By this page's origin, since each is approved by itself and a phone needs another address. */
  connections: Record<string, { address: string; token: string }>;
  /** By chat id. */
  places: Record<string, Place>;
  /** Character ids by avatar file. */
  characters: Record<string, string>;
  /** The ids of deleted chats that the server has yet to erase. */
  deleted?: string[];
}

interface StoryMessage {
  role: "user" | "assistant" | "system";
  content: string;
  name?: string;
  hidden?: true;
  created_at?: string;
  sent_length?: number;
}

interface Plan {
  omit: [number, number][];
  insert: { before: number; kind: "background" | "hidden" | "facts" | "recall"; text: string }[];
  cursor: string;
  recalled: { kind: "fact" | "passage"; text: string }[];
  tokens: { story: number; sent: number; saved: number; saved_in_all: number };
  backlog: { tokens: number; cost: number | null; currency: string } | null;
  folding: boolean;
  problem: { code: string; message: string } | null;
  remember_hidden: boolean;
}

interface Recap {
  text: string;
  messages_covered: number;
}

interface Fact {
  id: string;
  subject: string;
  text: string;
  lasting: boolean;
  in_prompt: boolean;
  pinned?: boolean;
}

interface Pin {
  id: string;
  text: string;
  carried: boolean;
}
