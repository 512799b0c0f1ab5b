"""The dashboard is a Flask app of its own, built when its first page is asked for.

So the API pays nothing for it: no imports at start, and no session, language or CSRF check in a request.
"""

import threading
import time

from flask import Flask

from web.guards import checks_access_itself

_SECTIONS = "<any(assets, chats, import, login, logout, reference, setup, story):section>"


def install_dashboard(api: Flask) -> None:
    """Pages pass the API's Host and Origin guards first."""
    lock, started = threading.Lock(), time.monotonic()

    @checks_access_itself
    def dashboard(**_: str) -> Flask:
        with lock:
            if "dashboard" not in api.extensions:
                from web.dashboard.app import create_dashboard

                api.extensions["dashboard"] = create_dashboard(api, started)
        pages: Flask = api.extensions["dashboard"]
        return pages

    for rule in ("/", f"/{_SECTIONS}", f"/{_SECTIONS}/<path:rest>"):
        api.add_url_rule(rule, view_func=dashboard, methods=["GET"] if rule == "/" else ["GET", "POST"])
