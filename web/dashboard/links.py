"""The address of the page that the user is on, for links that change one thing about it and for the way back."""

from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from flask import current_app, request, url_for
from werkzeug.urls import iri_to_uri


def here(**changes: object) -> str:
    """With the rest of its query kept. None takes a parameter out."""
    path, _, query = page_shown().partition("?")
    # A chosen language is in the cookie, and would else undo the next choice.
    changed = dict(parse_qsl(query, keep_blank_values=True)) | {"lang": None} | changes
    kept = urlencode({name: value for name, value in changed.items() if value is not None})
    return f"{path}?{kept}" if kept else path


def page_shown() -> str:
    """A form's answer has no address that can be opened, so it counts as the page that sent the form."""
    url = urlsplit(request.url if request.method == "GET" else request.referrer or "")
    routes = current_app.url_map.bind(request.host)
    if request.method == "GET" or (url.netloc == request.host and routes.test(unquote(url.path), "GET")):
        return iri_to_uri(f"/{url.path.lstrip('/')}?{url.query}").removesuffix("?")
    id = (request.view_args or {}).get("id")
    return url_for("chats.story", id=id) if id else url_for("overview.show")
