"""A failure as a page, in the user's language."""

from contextlib import suppress

from flask import current_app, flash, make_response, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from werkzeug.exceptions import RequestEntityTooLarge

from storysofar.errors import BadInput, Conflict, NotFound, ProviderError, Refusal
from storysofar.store.database import STORE_FAILURES
from web.dashboard.headers import protect
from web.dashboard.language import remember_choice
from web.dashboard.links import here
from web.dashboard.sessions import fetch_secret
from web.errors import as_refusal, error_response


def error_page(error: Exception) -> ResponseReturnValue:
    """A small mishap leads back to where the user was. What they wrote is shown again, so that none of it is lost."""
    refusal = as_refusal(error)
    if refusal.code in ("foreign_host", "foreign_origin"):  # another site gets no page, and so no form token
        return error_response(refusal)
    written = "" if isinstance(error, RequestEntityTooLarge) else request.form.get("text", "").strip()
    if not written and _is_mishap(refusal):
        flash(explained(refusal)[0], "warning")
        id = (request.view_args or {})["id"]
        return redirect(here() if request.method == "POST" else url_for("chats.story", id=id), 303)
    page = render_template("error.html", problem=explained(refusal), status=refusal.status, written=written)
    return page, refusal.status, refusal.headers


def stray_request(error: Exception) -> ResponseReturnValue:
    """A browser that opens an address where there is no page gets a page, and any other client the API's error."""
    if request.url_rule or request.method != "GET" or "text/html" not in request.accept_mimetypes.values():
        return error_response(as_refusal(error))
    with suppress(*STORE_FAILURES):
        fetch_secret(current_app)
    remember_choice()
    for_apps = "v1" in request.path.split("/")
    code = "address_for_apps" if for_apps else "not_found"
    return protect(make_response(render_template("error.html", problem=(_plain_words()[code], None), stray=True), 404))


def _is_mishap(refusal: Refusal) -> bool:
    """Within a chat that is still there."""
    is_known = isinstance(refusal, (BadInput, Conflict, NotFound)) and refusal.code in _plain_words()
    is_fatal = refusal.code in ("no_such_dialog", "bad_dialog_id", "stale_form")
    return "id" in (request.view_args or {}) and is_known and not is_fatal


def explained(refusal: Refusal) -> tuple[str, str | None]:
    """Plain words, and the refusal's own message where that holds more."""
    if plain := _plain_words().get(refusal.code):
        return plain, None
    if isinstance(refusal, ProviderError):
        words = {
            401: _("The provider refuses the key. Check it under Settings."),
            402: _("The provider's balance is empty. Top it up, then try again."),
        }
        return words.get(refusal.status) or _("The provider did not answer as it should."), refusal.message
    return _("That did not work."), refusal.message


def _plain_words() -> dict[str, str]:
    return {
        "address_for_apps": _("This address is for your chat app. Paste it there as the base URL."),
        "another_users_dialog": _("These two chats belong to different users, so no story can pass between them."),
        "bad_access_key": _("This access key is unknown or revoked. It is not the provider's key."),
        "bad_client": _("This link is not whole. Press Connect in your chat app again."),
        "bad_budget": _("A budget is a whole number of tokens, at least 800."),
        "bad_provider_base": _("That is not an API's base URL. Copy it from the provider's site, with its https://."),
        "bad_provider_headers": _("Write each header on a line of its own, as Name: value, in Latin letters."),
        "bad_provider_name": _("A provider's name has up to 40 Latin letters, digits, dots, hyphens and underscores."),
        "no_card": _(
            "This chat has no card by which to know the new one. Send it one message from your chat app first."
        ),
        "own_address": _("That is storysofar's own address, which is for your chat app. Enter the provider's here."),
        "owner_only": _("Only the server's owner can see this page."),
        "provider_name_taken": _("There is a provider of that name already. Choose another name."),
        "provider_unreachable": _("The provider cannot be reached. Check the network and the base URL."),
        "unknown_provider": _("There is no such provider."),
        "bad_dialog_id": _("There is no such page."),
        "bad_fact": _("A fact needs from 1 to 2,000 characters, and a name at most 200."),
        "bad_provider_key": _("That does not look like a key. Copy it again, without spaces."),
        "bad_start": _("The story must start at a message before the newest, and not at a tool's result."),
        "start_is_fixed": _("The start can be moved only while your chat app still sends it."),
        "bad_text": _("The text cannot be empty, or longer than 50,000 characters."),
        "body_too_large": _("That is too much at once. The limit is 32 MB."),
        "daily_cap": _("Today's spending limit is reached."),
        "fold_first": _("Most of this chat is not folded yet. Fold it first, then carry it over."),
        "no_chapter_yet": _("This chat has no chapter to hold the fact. Try again after the next fold."),
        "no_file": _("Choose a file first."),
        "no_provider_key": _("No provider key is set yet."),
        "no_story": _("This chat has no story yet."),
        "no_such_card": _("That character has no chats any more."),
        "no_such_dialog": _("There is no such chat. It may have been erased."),
        "no_such_fact": _("That fact is no longer in use. Its chapter has been written again."),
        "no_such_pin": _("That pin is already gone."),
        "no_such_recap": _("That recap is no longer in use. An edit or a fold has replaced it."),
        "no_such_version": _("This chat has no such version."),
        "not_confirmed": _("Nothing was erased, because the box was not ticked."),
        "not_found": _("There is no such page."),
        "not_logged_in": _("Your login has ended. Log in again."),
        "nothing_to_fold": _("There is nothing to fold yet. The last 4 messages always stay as they are."),
        "provider_key_refused": _("The provider refuses this key. Copy it again from the provider's site."),
        "rate_limited": _("Too many tries. Wait a minute, then try again."),
        "stale_form": _("This form has expired. Go back, reload the page and try again."),
        "store_down": _("The database cannot be reached. Try again shortly."),
        "too_many_pins": _("This chat has as many pins as it can hold. Remove one first."),
        "too_many_streams": _("Too many tries. Wait a minute, then try again."),
    }
