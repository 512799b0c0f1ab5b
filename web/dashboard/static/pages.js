// Every page works without this script. It copies, keeps parts up to date, and replaces a part without a reload.
"use strict";

const POLL_MS = 1000;

async function load(url, options) {
  const response = await fetch(url, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { response, page };
}

function isEdited(field) {
  if (field.type === "radio") return field.checked && !field.defaultChecked;
  if (field.type !== "select-one") return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
}

// The fields that are worth keeping, each under a name that also finds it in a later copy of this page.
// A field for a secret has autocomplete off, and is never kept.
function draftFields() {
  const fields = document.querySelectorAll("form[method=post] :is(textarea, select, input)[name]:not([autocomplete=off])");
  const kept = [...fields].filter((field) => !["hidden", "password", "file", "checkbox"].includes(field.type));
  // Its hidden fields say which pin, provider or model a form is about.
  const about = (form) => [...form.querySelectorAll("[type=hidden]:not([name=csrf_token], [name^=shown_])")].map((field) => field.value);
  const name = (field) => [field.form.getAttribute("action"), about(field.form), field.name, field.type === "radio" && field.value];
  return kept.map((field) => [JSON.stringify(name(field)), field]);
}

// Sending one form loads the page anew, which must not cost what was typed into its other forms.
function keepDrafts(sentForm) {
  const edited = draftFields().filter(([, field]) => field.form !== sentForm && isEdited(field));
  sessionStorage.drafts = JSON.stringify(Object.fromEntries(edited.map(([name, field]) => [name, field.value])));
}

// They wait through a page that asks "are you sure?", and no longer.
function restoreDrafts() {
  if (document.querySelector("[data-asks]")) return;
  const drafts = JSON.parse(sessionStorage.drafts ?? "{}");
  delete sessionStorage.drafts;
  for (const [name, field] of draftFields().filter(([name]) => name in drafts)) {
    if (field.type === "radio") field.checked = true;
    else field.value = drafts[name];
    if (field.selectedIndex === -1) field.selectedIndex = 0;
    field.closest("details")?.setAttribute("open", "");
  }
}

function wouldLoseWork() {
  return document.getElementById("undo") || draftFields().some(([, field]) => isEdited(field));
}

// data-poll: the address of this element's newer self. The polling ends when that has no such attribute.
async function poll(element, pause = POLL_MS) {
  await new Promise((resolve) => setTimeout(resolve, pause));
  if (document.hidden) return poll(element);
  let loaded;
  try {
    loaded = await load(element.dataset.poll);
  } catch {
    return poll(element, 5 * POLL_MS);
  }
  if (loaded.response.status >= 500) return poll(element, 5 * POLL_MS);
  const fresh = loaded.page.getElementById(element.id);
  if (!fresh) return;
  if ("reload" in fresh.dataset && !wouldLoseWork()) return location.reload();
  // The element itself stays, so that screen readers announce the change.
  if (fresh.textContent !== element.textContent) element.replaceChildren(...fresh.childNodes);
  if (fresh.dataset.poll) poll(element);
}

// For each part that is being renewed, the means to call that off.
const renewals = new Map();

// data-swap: the id of the one part that a link or a button renews, so that typed text and chosen files stay.
async function swap(id, url, options) {
  const part = document.getElementById(id);
  if (part.ariaBusy === "true") return;
  part.ariaBusy = "true";
  const renewal = new AbortController();
  renewals.set(id, renewal);
  try {
    const { page } = await load(url, { ...options, signal: renewal.signal });
    const fresh = page.getElementById(id);
    if (fresh) {
      part.replaceChildren(...fresh.childNodes);
      part.querySelector("input:not([type=hidden]), button, a")?.focus();
    } else {
      complain(part, page.querySelector("h1")?.textContent ?? document.body.dataset.offline);
    }
  } catch {
    if (!renewal.signal.aborted) complain(part, document.body.dataset.offline);
  }
  part.ariaBusy = null;
}

function complain(part, textContent) {
  part.querySelector("[role=alert]")?.remove();
  part.append(Object.assign(document.createElement("p"), { className: "notice bad", role: "alert", textContent }));
}

async function copy(button) {
  const field = document.getElementById(button.dataset.copy);
  field.select();
  try {
    await navigator.clipboard.writeText(field.value);
  } catch {
    // There is no clipboard API over plain HTTP, as on a phone in the home network.
    if (!document.execCommand("copy")) return;
  }
  button.dataset.label ??= button.textContent;
  button.textContent = button.dataset.copied;
  setTimeout(() => (button.textContent = button.dataset.label), 2000);
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-copy]");
  const link = event.target.closest("a[data-swap]");
  if (button) copy(button);
  if (event.target.closest("a[data-keeps-drafts]")) keepDrafts();
  if (link) {
    event.preventDefault();
    swap(link.dataset.swap, link.href);
  }
});

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (submitter?.dataset.swap) {
    event.preventDefault();
    const url = submitter.getAttribute("formaction") ?? form.action;
    swap(submitter.dataset.swap, url, { method: "POST", body: new FormData(form) });
  } else if (form.ariaBusy === "true") {
    event.preventDefault();
  } else if (form.method === "post") {
    form.ariaBusy = "true";
    if (!form.closest("[data-asks]")) keepDrafts(form);
  }
});

// data-outdates: the part that no longer holds once a field of this form changes.
document.addEventListener("change", ({ target }) => {
  const outdated = target.form?.dataset.outdates ?? "";
  renewals.get(outdated)?.abort();
  document.getElementById(outdated)?.replaceChildren();
  // data-clears: the field whose saved value belonged to the choice before. What the user has just typed stays.
  const cleared = document.getElementById(target.dataset.clears ?? "");
  if (cleared && !isEdited(cleared) && !document.body.dataset.address) cleared.value = "";
});

// The Back button may bring a page back as it was left.
addEventListener("pageshow", () => document.querySelectorAll("form").forEach((form) => (form.ariaBusy = null)));

// data-address: where this page is, if it is a form's answer. A reload would otherwise send the form again.
if (document.body.dataset.address) history.replaceState(null, "", document.body.dataset.address + location.hash);

// Behind a reverse proxy, only the browser knows the address that works.
document.querySelectorAll("[data-own-path]").forEach((field) => (field.value = location.origin + field.dataset.ownPath));
document.querySelectorAll("time").forEach((time) => (time.title = new Date(time.dateTime).toLocaleString()));
document.querySelectorAll("[data-poll]").forEach((element) => poll(element));
restoreDrafts();
