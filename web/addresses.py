"""What the routes themselves tell: which addresses are served, and which dialog ids a URL would misread."""

from urllib.parse import unquote

from flask import current_app, request
from werkzeug.exceptions import MethodNotAllowed
from werkzeug.routing import BaseConverter

from storysofar.chats.owning import check_id
from storysofar.errors import BadInput
from web.context import service, tenant
from web.openapi import documented_routes

ID = "<path:id>"


class Anything(BaseConverter):
    """The rest of the path, for a name that we did not choose. Flask's `path` takes no leading slash or line break."""

    regex = r"[\s\S]+"
    part_isolating = False


def served() -> list[str]:
    """Each address with its methods, such as `GET|POST /dialog/{id}/pins`."""
    methods: dict[str, list[str]] = {}
    for route in documented_routes(current_app):
        methods.setdefault(route.path, []).append(route.method)
    return [f"{'|'.join(names)} {path}" for path, names in sorted(methods.items())]


def is_unknown(error: MethodNotAllowed) -> bool:
    """`/dialog/a/nonsense` fits the routes of a dialog named `a/nonsense`, but was hardly meant for them."""
    router = current_app.url_map.bind("")
    methods = set(error.valid_methods or ()) - {"OPTIONS"}
    return all("/" in router.match(request.path, method)[1].get("id", "") for method in methods)


def reachable_id(id: str) -> str:
    """Checks an id that may start a dialog: it must come back out of each of its addresses as it went in."""
    if "/" in check_id(id) and _is_misread(id) and not service().chats.cache.by_id(tenant(), id):
        raise BadInput("This dialog id would be misread in a URL. Use one without slashes.", "bad_dialog_id")
    return id


def _is_misread(id: str) -> bool:
    """Twelve digits serve as the id of a message, a fact or anything else."""
    router = current_app.url_map.bind("")
    for route in documented_routes(current_app):
        if ID in route.rule.rule:
            arguments = dict.fromkeys(route.rule.arguments, "1" * 12) | {"id": id}
            path = unquote(router.build(route.rule.endpoint, arguments, route.method))
            read = router.match(path, route.method)[1]
            # A message's views look for a dialog of the whole name first.
            if read["id"] != id and not ("message_id" in read and path.endswith(id)):
                return True
    return False
