// The connection to the storysofar server: its address, its approval of this page, and calls to it.

import { changeSettings, randomHex, settings } from "./tavern.js";

const CALL_LIMIT_MS = 60_000;
const PROBE_LIMIT_MS = 3000;
const APPROVAL_POLL_MS = 1000;

/** Its code is one of the server's, or `down`, `slow`, `not_approved` or `bad_address`. */
export class Failure extends Error {
  /** @param {string} code @param {string} [message] */
  constructor(code, message = code) {
    super(message);
    this.code = code;
  }
}

export const connection = () => settings().connections[location.origin];

/** @param {string} hostname */
const isLoopback = (hostname) => /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname);

/** The address that the installer wrote. On a phone, loopback is the phone itself, so the page's host replaces it. */
export async function defaultAddress() {
  const response = await fetch(new URL("server.json", import.meta.url), { cache: "no-cache" });
  const url = new URL((await response.json()).address);
  if (isLoopback(url.hostname) && !isLoopback(location.hostname)) url.hostname = location.hostname;
  return url.origin;
}

/** @param {string} typed It may lack `http://`, or be the proxy's URL with its `/v1`. */
export function parseAddress(typed) {
  const url = httpUrl(typed.includes("://") ? typed : `http://${typed.trim()}`);
  if (!url) throw new Failure("bad_address");
  return url.origin;
}

/** Many phones' browsers are too old for `URL.parse`. @param {string} text */
export function httpUrl(text) {
  try {
    const url = new URL(text);
    return ["http:", "https:"].includes(url.protocol) ? url : undefined;
  } catch {
    return undefined;
  }
}

/**
 * Tells whether a URL in SillyTavern's API settings is our server. SillyTavern's own server makes those calls, so
 * there loopback means the machine that serves this page.
 * @param {URL} url
 */
export function isOurs(url) {
  const address = connection()?.address;
  /** @param {URL} each */
  const seenFromTavern = ({ hostname, port }) =>
    `${isLoopback(hostname) || hostname === location.hostname ? "localhost" : hostname}:${port}`;
  return address !== undefined && seenFromTavern(url) === seenFromTavern(new URL(address));
}

/** Works without approval, since it reads nothing of the answer. @param {string} address */
export function isUp(address) {
  return fetch(`${address}/healthz`, { mode: "no-cors", signal: AbortSignal.timeout(PROBE_LIMIT_MS) }).then(
    () => true,
    () => false,
  );
}

/**
 * Makes a token. The approval page gets only its hash, so the token stays out of the browser's history.
 * @param {string} address
 */
export function requestApproval(address) {
  const token = randomHex(32);
  const query = new URLSearchParams({ origin: location.origin, code: SillyTavern.libs.sha256(token) });
  return { address, token, page: `${address}/connect?${query}` };
}

/**
 * Saves the connection once the user has approved it.
 * @param {{address: string, token: string}} request
 * @param {AbortSignal} cancelled
 */
export async function awaitApproval({ address, token }, cancelled) {
  while (!cancelled.aborted) {
    const response = await send({ address, token }, "GET", "/sync/client").catch(() => null);
    if (response?.ok && !cancelled.aborted) {
      changeSettings(({ connections }) => {
        connections[location.origin] = { address, token };
      });
      return;
    }
    await new Promise((resolve) => setTimeout(resolve, APPROVAL_POLL_MS));
  }
}

/** The token is forgotten here even if the server cannot be told. */
export async function disconnect() {
  const told = call("DELETE", "/sync/client").catch(() => null);
  changeSettings(({ connections }) => delete connections[location.origin]);
  await told;
}

/**
 * Returns the answer's JSON, or throws a `Failure`.
 * @param {string} method @param {string} path @param {object} [body]
 */
export async function call(method, path, body) {
  const to = connection();
  if (!to) throw new Failure("not_approved");
  const response = await send(to, method, path, body).catch(async (error) => {
    if (error.name === "TimeoutError") throw new Failure("slow");
    // A page that is not approved gets no CORS headers, which a browser reports as it does a server that is down.
    throw new Failure((await isUp(to.address)) ? "not_approved" : "down");
  });
  if (response.status === 401) throw new Failure("not_approved");
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Failure(answer?.error?.code ?? "down", answer?.error?.message);
}

/** @param {{address: string, token: string}} to @param {string} method @param {string} path @param {object} [body] */
function send({ address, token }, method, path, body) {
  return fetch(address + path, {
    method,
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(CALL_LIMIT_MS),
  });
}
