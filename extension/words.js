// All that the extension says, in English and Chinese. The type check fails if Chinese lacks a line.

import { tavern } from "./tavern.js";

const isChinese = tavern().getCurrentLocale().startsWith("zh");
const locale = isChinese ? "zh-CN" : "en";

/** @param {number} value */
export const number = (value) => value.toLocaleString(locale, value < 1e6 ? {} : { notation: "compact" });

/** @param {number} cost @param {string} currency */
const money = (cost, currency) =>
  cost.toLocaleString(locale, { style: "currency", currency, maximumSignificantDigits: 2 });

const english = {
  name: "storysofar",
  introduction:
    "Folds old messages into recaps, so a long chat stays cheap and keeps its memory. Start storysofar first.",
  address: "Server address",
  connect: "Connect",
  awaitingApproval: "Approve this SillyTavern on the storysofar page that has opened.",
  openApproval: "Open the page again",
  connected: "Connected. Chats are folded from their next turn.",
  disconnect: "Disconnect",
  dashboard: "Dashboard",
  states: { unconnected: "Not connected", idle: "Not used here", trouble: "Needs attention", on: "On" },
  noChat: "Connected. Open a chat to see its memory.",
  useHere: "Use in this chat",
  isOff: "This chat goes out unfolded, without recaps or pins, and is not sent to storysofar.",
  notStarted: "This chat is sent to storysofar with your next turn.",
  startNow: "Start now",
  tryAgain: "Try again",
  folding: "Writing a recap. You can keep playing.",
  /** @param {NonNullable<Plan["backlog"]>} backlog */
  backlog: ({ tokens, cost, currency }) =>
    `This chat's past has ${number(tokens)} tokens, which are folded in the background while you play.` +
    (cost === null ? "" : ` That will cost about ${money(cost, currency)}, once.`),
  /** @param {string} reason */
  sentUnfolded: (reason) => `This turn went out unfolded. ${reason}`,
  tokensSent: "history tokens",
  tokensSaved: "saved last turn",
  tokensSavedInAll: "saved in all",
  tabs: { story: "Story", facts: "Facts", pins: "Pins", recalled: "Recalled" },
  /** @param {number} count */
  messages: (count) => (count === 1 ? "1 message" : `${number(count)} messages`),
  noStory: "Nothing is folded yet. Recaps appear here once the chat is long enough.",
  noFacts: "Facts appear here after the first fold.",
  noMatch: "No fact matches.",
  noPins: "A pin stays in every prompt, word for word.",
  noRecall: "The last turn recalled nothing. Folded facts and passages come back when your words point to them.",
  searchFacts: "Search the facts",
  showMore: "Show more",
  fact: "Fact",
  passage: "Passage",
  subject: "About",
  inPrompt: "in the prompt",
  lasting: "lasting",
  lastingHint: "It matters for the whole story",
  correctFact: "Correct this fact",
  deleteFact: "Delete this fact",
  deleted: "deleted",
  outdated: "not in use",
  outdatedHint: "The messages behind a fact that you corrected or pinned have changed. Does it still hold?",
  useAgain: "Use it again",
  dismiss: "Dismiss",
  pin: "Pin",
  unpin: "Remove the pin",
  addPin: "Add a pin",
  pinMessage: "Pin to the memory",
  pinHint: "A pin is sent with every prompt, so keep it to what matters.",
  pinned: "Pinned.",
  carried: "from an earlier chat",
  foldedMessage: "Folded: this message is no longer sent word for word",
  rememberHidden: "Remember hidden messages",
  rememberHiddenHint: "Otherwise a hidden message counts as deleted.",
  foldNow: "Fold now",
  carry: "Continue in a new chat",
  carryHint: "The new chat starts with this one's story so far and its pins. This chat stays as it is.",
  carriedOver: "This chat starts with the story so far.",
  erase: "Erase the memory",
  eraseHint:
    "This erases storysofar's copy of the chat with its recaps, facts and pins, and turns it off here. It cannot be undone. Your chat in SillyTavern stays.",
  save: "Save",
  delete: "Delete",
  cancel: "Cancel",
  otherFailure: "",
  failures: {
    down: "storysofar cannot be reached. Check that it is running, and that the address is right.",
    slow: "storysofar did not answer in time.",
    not_approved: "storysofar no longer accepts this SillyTavern. Connect again under Extensions.",
    bad_address: "Enter an address such as http://127.0.0.1:5800.",
    no_chat: "The chat has changed. Try again.",
    generating: "Wait for the reply to finish.",
    nothing_to_fold: "There is nothing to fold yet. The newest messages always stay as they are.",
    fold_first: "Most of this chat is not folded yet. Press Fold now first.",
    no_story: "This chat has no story yet.",
    bad_text: "The text cannot be empty, or longer than 50,000 characters.",
    too_many_pins: "This chat has as many pins as it can hold. Remove one first.",
    no_key: "No recap can be written until you enter a provider's key on the dashboard.",
    key_refused: "The provider that writes the recaps refuses its key. Enter a new one on the dashboard.",
    no_balance: "The provider that writes the recaps has an empty balance. Top it up, and folding goes on.",
    unreachable: "The provider that writes the recaps cannot be reached. Folding goes on when it can.",
    capped: "Your spending limit is reached, so no recap is written. You can raise it on the dashboard.",
  },
};

/** @type {typeof english} */
const chinese = {
  name: "前情提要",
  introduction: "把旧消息折叠成提要，长聊天既省钱又不失忆。请先启动 storysofar。",
  address: "服务器地址",
  connect: "连接",
  awaitingApproval: "请在刚打开的 storysofar 页面里允许这个酒馆连接。",
  openApproval: "重新打开该页面",
  connected: "已连接。聊天从下一轮起开始折叠。",
  disconnect: "断开连接",
  dashboard: "打开面板",
  states: { unconnected: "未连接", idle: "此处未启用", trouble: "需要处理", on: "已启用" },
  noChat: "已连接。打开一个聊天即可查看它的记忆。",
  useHere: "在这个聊天里启用",
  isOff: "这个聊天不折叠，不带提要和置顶，也不会发给 storysofar。",
  notStarted: "从你的下一轮起，这个聊天会发给 storysofar。",
  startNow: "现在开始",
  tryAgain: "重试",
  folding: "正在写提要，你可以继续聊。",
  backlog: ({ tokens, cost, currency }) =>
    `这个聊天已有 ${number(tokens)} Token 的历史，会在后台折叠，不影响你继续聊。` +
    (cost === null ? "" : `预计一次性花费约 ${money(cost, currency)}。`),
  sentUnfolded: (reason) => `这一轮未经折叠就发出了。${reason}`,
  tokensSent: "历史 Token",
  tokensSaved: "上一轮节省",
  tokensSavedInAll: "累计节省",
  tabs: { story: "提要", facts: "事实", pins: "置顶", recalled: "本轮召回" },
  messages: (count) => `${number(count)} 条消息`,
  noStory: "还没有折叠。聊天够长以后，提要会显示在这里。",
  noFacts: "第一次折叠后，事实会显示在这里。",
  noMatch: "没有匹配的事实。",
  noPins: "置顶的内容会一字不改地留在每次的提示词里。",
  noRecall: "上一轮没有召回内容。你的话提到已折叠的事实或片段时，它们会被召回。",
  searchFacts: "搜索事实",
  showMore: "显示更多",
  fact: "事实",
  passage: "片段",
  subject: "关于",
  inPrompt: "在提示词里",
  lasting: "长期",
  lastingHint: "对整个故事都重要",
  correctFact: "纠正这条事实",
  deleteFact: "删除这条事实",
  deleted: "已删除",
  outdated: "已停用",
  outdatedHint: "你纠正或置顶过的事实，其对应的消息已被改动。它还成立吗？",
  useAgain: "恢复使用",
  dismiss: "忽略",
  pin: "置顶",
  unpin: "取消置顶",
  addPin: "添加置顶",
  pinMessage: "置顶到记忆",
  pinHint: "置顶的内容每轮都会发送，请只留下要紧的部分。",
  pinned: "已置顶。",
  carried: "来自之前的聊天",
  foldedMessage: "已折叠：这条消息不再原样发送",
  rememberHidden: "记住被隐藏的消息",
  rememberHiddenHint: "否则被隐藏的消息会被当作已删除。",
  foldNow: "立即折叠",
  carry: "在新聊天里继续",
  carryHint: "新聊天会带上这个聊天的前情提要和置顶。这个聊天保持不变。",
  carriedOver: "这个聊天已带上前情提要。",
  erase: "清除记忆",
  eraseHint:
    "这会清除 storysofar 保存的聊天副本及其提要、事实和置顶，并在这个聊天里停用。此操作无法撤销。酒馆里的聊天不受影响。",
  save: "保存",
  delete: "删除",
  cancel: "取消",
  otherFailure: "出了问题，详情见面板：",
  failures: {
    down: "连不上 storysofar。请确认它正在运行，且地址正确。",
    slow: "storysofar 没有及时响应。",
    not_approved: "storysofar 已不再接受这个酒馆。请到“扩展程序”里重新连接。",
    bad_address: "请输入类似 http://127.0.0.1:5800 的地址。",
    no_chat: "聊天已切换，请重试。",
    generating: "请等回复生成完毕。",
    nothing_to_fold: "还没有可折叠的内容。最新的几条消息总是保持原样。",
    fold_first: "这个聊天的大部分还没有折叠，请先点“立即折叠”。",
    no_story: "这个聊天还没有内容。",
    bad_text: "内容不能为空，也不能超过 50,000 个字符。",
    too_many_pins: "这个聊天的置顶已达上限，请先取消一条。",
    no_key: "还没有填写服务商的密钥，无法写提要。请到面板里填写。",
    key_refused: "写提要的服务商拒绝了密钥。请到面板里换一个。",
    no_balance: "写提要的服务商余额不足。充值后会继续折叠。",
    unreachable: "连不上写提要的服务商。恢复后会继续折叠。",
    capped: "已达到花费上限，暂停写提要。可以到面板里调高上限。",
  },
};

export const words = isChinese ? chinese : english;

/** Our own words for a failure or a problem where we have them, and otherwise the server's. @param {unknown} error */
export function explain(error) {
  const { code = "", message } = /** @type {{code?: string, message: string}} */ (error);
  return /** @type {Record<string, string>} */ (words.failures)[code] ?? words.otherFailure + message;
}
