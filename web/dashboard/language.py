"""English and Chinese. The catalogue is compiled in memory, so there is no build step and no stale file."""

from functools import cache
from io import BytesIO
from pathlib import Path

from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from babel.support import NullTranslations, Translations
from flask import Flask, request, session
from flask_babel import Babel, Domain

CATALOGUES = Path(__file__).with_name("translations")
LANGUAGES = ("en", "zh")


class _Catalogues(Domain):  # type: ignore[misc]
    def get_translations(self) -> NullTranslations:
        return translations(language())


def install_languages(app: Flask) -> None:
    Babel(app, locale_selector=language).domain_instance = _Catalogues()
    app.jinja_env.globals["language"] = language


def language() -> str:
    """The user's own choice, or else the first of the browser's that we have."""
    if chosen := session.get("language"):
        return str(chosen)
    wanted = (tag[:2].lower() for tag, quality in request.accept_languages if quality)
    return next((tag for tag in wanted if tag in LANGUAGES), LANGUAGES[0])


def remember_choice() -> None:
    if (chosen := request.args.get("lang")) in LANGUAGES:
        session["language"] = chosen


@cache
def translations(language: str) -> NullTranslations:
    if language == "en":
        return NullTranslations()
    compiled = BytesIO()
    with (CATALOGUES / f"{language}.po").open("rb") as source:
        write_mo(compiled, read_po(source))
    compiled.seek(0)
    return Translations(compiled)
