"""The dashboard: pages on the API's own app. A request to the API runs none of their checks."""

import mimetypes
import time

from flask import Flask

from storysofar.errors import Unauthorized
from web.dashboard import (
    chats,
    connecting,
    extension,
    facts,
    importing,
    library,
    login,
    options,
    overview,
    pins,
    prices,
    providers,
    reader,
    recaps,
    reference,
    settings,
    setup,
    versions,
)
from web.dashboard.errors import stray_request
from web.dashboard.formats import FILTERS, currency
from web.dashboard.language import LANGUAGES, install_languages, translations
from web.dashboard.links import here
from web.dashboard.sessions import install_sessions

# Some Windows registries call these plain text, and browsers would then refuse them.
mimetypes.add_type("text/javascript", ".js")
mimetypes.add_type("text/css", ".css")


def install_dashboard(app: Flask) -> None:
    app.extensions["started"] = time.monotonic()
    app.config["MAX_FORM_MEMORY_SIZE"] = 4 * 2**20
    app.jinja_options = {**app.jinja_options, "trim_blocks": True, "lstrip_blocks": True}
    install_languages(app)
    install_sessions(app)
    app.jinja_env.filters.update(FILTERS)
    app.jinja_env.globals.update(settings=app.extensions["storysofar"].settings, currency=currency, here=here)
    for trouble in (404, 405, Unauthorized):
        app.register_error_handler(trouble, stray_request)
    about_the_server = connecting, login, overview, setup, extension, settings, prices, providers, reference
    about_a_chat = chats, reader, recaps, facts, pins, versions, options
    for page in (*about_the_server, library, importing, *about_a_chat):
        app.register_blueprint(page.blueprint)


def compile_pages(app: Flask) -> None:
    """Or the first view of a page would wait for its templates and its language."""
    for name in app.jinja_env.list_templates():
        app.jinja_env.get_template(name)
    for language in LANGUAGES:
        translations(language)
