"""A failure as a page, in the user's language."""

from flask import render_template, request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_wtf.csrf import CSRFError
from werkzeug.exceptions import RequestEntityTooLarge

from storysofar.errors import BadInput, ProviderError, Refusal
from web.errors import as_refusal


def error_page(error: Exception) -> ResponseReturnValue:
    """What the user wrote is shown again, so that a refusal loses none of it."""
    refusal = BadInput("", "stale_form") if isinstance(error, CSRFError) else as_refusal(error)
    written = None if isinstance(error, RequestEntityTooLarge) else request.form.get("text")
    page = render_template("error.html", problem=explained(refusal), status=refusal.status, written=written)
    return page, refusal.status, refusal.headers


def explained(refusal: Refusal) -> tuple[str, str | None]:
    """Plain words, and the refusal's own message where that holds more."""
    if plain := _plain_words().get(refusal.code):
        return plain, None
    if isinstance(refusal, ProviderError):
        words = {
            401: _("The provider refuses the key. Check it under Set up."),
            402: _("The provider's balance is empty. Top it up, then try again."),
        }
        return words.get(refusal.status) or _("The provider did not answer as it should."), refusal.message
    if refusal.code in ("bad_file", "no_messages"):
        return _("This file cannot be read as a chat. Nothing was imported."), refusal.message
    return _("That did not work."), refusal.message


def _plain_words() -> dict[str, str]:
    return {
        "bad_access_key": _("This access key is unknown or revoked. It is not the provider's key."),
        "bad_dialog_id": _("A chat's id has 1 to 200 characters. Try one without slashes."),
        "bad_provider_key": _("That does not look like a key. Copy it again, without spaces."),
        "bad_text": _("The text cannot be empty, or longer than 50,000 characters."),
        "body_too_large": _("That is too much at once. The limit is 32 MB."),
        "cannot_save_key": _("The provider's key cannot be changed from here."),
        "daily_cap": _("Today's spending limit is reached."),
        "fold_first": _("Most of this chat is not folded yet. Fold it first, then carry it over."),
        "no_file": _("Choose a file first."),
        "no_provider_key": _("No provider key is set yet."),
        "no_story": _("This chat has no story yet."),
        "no_such_dialog": _("There is no such chat. It may have been erased."),
        "no_such_pin": _("That pin is already gone."),
        "no_such_recap": _("That recap is no longer in use. An edit or a fold has replaced it."),
        "no_such_version": _("This chat has no such version."),
        "not_confirmed": _("Nothing was erased, because the box was not ticked."),
        "not_found": _("There is no such page."),
        "not_logged_in": _("Your login has ended. Log in again."),
        "nothing_to_fold": _("There is nothing to fold yet. The last 4 messages always stay as they are."),
        "provider_key_refused": _("The provider refuses this key. Copy it again from the provider's site."),
        "rate_limited": _("Too many tries. Wait a minute, then try again."),
        "same_dialog": _("Choose another chat than this one."),
        "stale_form": _("This form has expired. Go back, reload the page and try again."),
        "store_down": _("The database cannot be reached. Try again shortly."),
        "too_many_pins": _("This chat has as many pins as it can hold. Remove one first."),
        "too_many_requests": _("Too many tries. Wait a minute, then try again."),
    }
