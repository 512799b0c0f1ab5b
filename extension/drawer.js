// Our drawer in the Extensions panel: the connection, the chat's switches and its savings.

import { announce, changes, currentChat, openChat } from "./chat.js";
import { assignId, changeChatLabel, chatLabel, newChatId } from "./identity.js";
import { MemoryTabs } from "./memory.js";
import * as server from "./server.js";
import { isGenerating, tavern } from "./tavern.js";
import { ask, attempt, box, button, checkbox, element, fill, find, hint, icon, link, toast } from "./widgets.js";
import { explain, number, words } from "./words.js";

/** @import { SyncedChat } from "./chat.js" */
/** @import { Child } from "./widgets.js" */

const light = element("span", { className: "ssf-light", role: "img" });
const address = element("input", { className: "text_pole", inputMode: "url", spellcheck: false });
const [top, bottom] = [box("ssf-stack"), box("ssf-stack")];
const memory = new MemoryTabs();

/** @type {{page: string, cancel: () => void} | undefined} The approval that we are waiting for. */
let approval;
/** @type {unknown} Why the last attempt to connect failed. */
let connectFailure;
let isVisible = false;

export function addDrawer() {
  const content = box("inline-drawer-content", box("ssf-stack", top, memory.element, bottom));
  const header = box(
    "inline-drawer-toggle inline-drawer-header",
    element("b", {}, words.name, light),
    box("inline-drawer-icon fa-solid fa-circle-chevron-down down"),
  );
  const drawer = element("div", { id: "storysofar", className: "ssf" }, box("inline-drawer", header, content));
  find("#extensions_settings2").prepend(drawer);
  changes.addEventListener("change", render);
  new IntersectionObserver((entries) => {
    isVisible = entries.at(-1)?.isIntersecting ?? false;
    render();
  }).observe(content);
  address.onkeydown = ({ key }) => void (key === "Enter" && connect());
  server.defaultAddress().then((found) => {
    address.value = server.connection()?.address ?? found;
  });
}

function render() {
  const chat = currentChat();
  const connection = chat?.failure?.code === "not_approved" ? undefined : server.connection();
  const active = connection && !chatLabel().off ? chat : undefined;
  const state = !connection
    ? "unconnected"
    : !active
      ? "idle"
      : active.failure || active.plan?.problem
        ? "trouble"
        : "on";
  light.dataset.state = state;
  light.title = light.ariaLabel = words.states[state];
  fill(top, ...(connection ? chatView(chat) : connectView(chat)));
  fill(bottom, active?.plan && chatActions(active), connection && footer(connection.address, chat));
  memory.element.hidden = !active?.plan;
  if (active?.plan && isVisible) memory.show(active);
}

/** @param {string} symbol @param {string} text */
function notice(symbol, text) {
  return element("div", { className: "ssf-notice", role: "status" }, icon(symbol), element("span", {}, text));
}

/** @param {unknown} error */
const trouble = (error) => Boolean(error) && notice("triangle-exclamation", explain(error));

/** @param {SyncedChat | undefined} chat @returns {Child[]} */
function connectView(chat) {
  if (approval) {
    return [
      notice("spinner fa-spin", words.awaitingApproval),
      box("ssf-footer", link(words.openApproval, approval.page), button("xmark", words.cancel, approval.cancel)),
    ];
  }
  return [
    hint(words.introduction),
    element("label", {}, words.address, address),
    trouble(connectFailure ?? chat?.failure),
    button("plug", words.connect, connect),
  ];
}

async function connect() {
  try {
    connectFailure = undefined;
    address.value = server.parseAddress(address.value);
    if (!(await server.isUp(address.value))) throw new server.Failure("down");
    const request = server.requestApproval(address.value);
    const waiting = new AbortController();
    const cancel = () => {
      waiting.abort();
      approval = undefined;
      render();
    };
    approval = { page: request.page, cancel };
    window.open(request.page, "_blank", "noreferrer");
    render();
    await server.awaitApproval(request, waiting.signal);
    if (waiting.signal.aborted) return;
    approval = undefined;
    toast("success", words.connected);
    openChat();
  } catch (error) {
    connectFailure = error;
    render();
  }
}

/** @param {SyncedChat | undefined} chat @returns {Child[]} */
function chatView(chat) {
  if (!chat) return [hint(words.noChat)];
  const { off, id } = chatLabel();
  const toggle = () => {
    changeChatLabel({ off: !off });
    openChat();
  };
  const use = checkbox(words.useHere, { checked: !off, onchange: toggle }).label;
  if (off) return [use, hint(words.isOff)];
  return [
    use,
    trouble(chat.failure ?? chat.plan?.problem),
    chat.failure && button("rotate", words.tryAgain, () => chat.preview()),
    !id && hint(words.notStarted),
    !id && button("play", words.startNow, () => chat.preview()),
    chat.backlog && notice("clock-rotate-left", words.backlog(chat.backlog)),
    chat.plan && savings(chat.plan),
    chat.plan?.folding && notice("spinner fa-spin", words.folding),
  ];
}

/** @param {Plan} plan */
function savings({ tokens }) {
  /** @param {number} value @param {string} label */
  const figure = (value, label) => box("ssf-figure", element("b", {}, number(value)), element("small", {}, label));
  return box(
    "ssf-figures",
    figure(tokens.sent, words.tokensSent),
    figure(tokens.saved, words.tokensSaved),
    figure(tokens.saved_in_all, words.tokensSavedInAll),
  );
}

/** @param {SyncedChat} chat */
function chatActions(chat) {
  const remember = checkbox(words.rememberHidden, { checked: chat.plan?.remember_hidden });
  remember.label.title = words.rememberHiddenHint;
  remember.input.onchange = async () => {
    await attempt(async () => {
      await chat.call("PATCH", "", { remember_hidden: remember.input.checked });
      await chat.preview();
    });
    announce();
  };
  const foldNow = async () => {
    await chat.preview();
    await chat.call("POST", "/summary", {});
    await chat.preview();
  };
  const carry = () => ask(words.carry, words.carry, [hint(words.carryHint)], () => continueInNewChat(chat));
  return box(
    "ssf-stack",
    remember.label,
    box("ssf-buttons", button("box-archive", words.foldNow, foldNow), button("forward", words.carry, carry)),
  );
}

/** The server goes first, so that a refusal leaves the player where they were. @param {SyncedChat} chat */
async function continueInNewChat(chat) {
  if (isGenerating()) throw new server.Failure("generating");
  const id = newChatId();
  await chat.preview();
  await server.call("POST", `/dialog/${id}/carry`, { source: chat.id });
  await tavern().executeSlashCommandsWithOptions("/newchat");
  const heir = currentChat();
  if (!heir || chat.isOpen) throw new server.Failure("no_chat");
  assignId(id, heir.place);
  await heir.preview();
  toast("success", words.carriedOver);
}

/** @param {string} origin @param {SyncedChat | undefined} chat */
function footer(origin, chat) {
  const disconnect = async () => {
    await server.disconnect();
    openChat();
  };
  const erase = () => ask(words.erase, words.delete, [hint(words.eraseHint)], () => chat?.erase());
  return box(
    "ssf-footer",
    link(words.dashboard, chat?.id ? `${origin}/chats/${chat.id}` : origin),
    chat && chatLabel().id && button("trash-can", words.erase, erase),
    button("link-slash", words.disconnect, disconnect),
  );
}
