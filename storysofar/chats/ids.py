"""Names for chats, and new chats."""

import secrets
from dataclasses import replace

from storysofar.errors import BadInput
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.recognise.marks import number_of
from storysofar.settings import Settings

LONGEST_ID = 200


def check_id(id: str) -> str:
    """An id must come back out of a URL's path as it went in."""
    _check_name(id, "A dialog id", "bad_dialog_id")
    if {"", ".", ".."}.intersection(id.split("/")):
        message = "This dialog id would be misread in a URL. Use one without slashes or lone dots."
        raise BadInput(message, "bad_dialog_id")
    return id


def check_memory(name: str) -> str:
    return _check_name(name, "A memory's name", "bad_memory")


def _check_name(name: str, what: str, code: str) -> str:
    if not (0 < len(name) <= LONGEST_ID and name.isprintable() and name == name.strip()):
        raise BadInput(f"{what} is 1 to {LONGEST_ID} printable characters, with no space at either end.", code)
    return name


def new_dialog(settings: Settings, tenant: str, kind: Kind, id: str | None = None) -> Dialog:
    """A named chat's family follows from its name, so that two first requests take the same lock."""
    pk = secrets.randbits(62)
    family = family_of(tenant, id) if id else pk
    control = kind is not Kind.SUMMARY and secrets.randbelow(10_000) < settings.unfolded_share * 10_000
    return Dialog(pk, tenant, id or f"chat-{pk:016x}", kind, family, in_control_group=control)


def family_of(tenant: str, id: str) -> int:
    return number_of(f"{tenant}\0{id}".encode())


def branch_of(parent: Dialog) -> Dialog:
    pk = secrets.randbits(62)
    return replace(parent, pk=pk, id=f"chat-{pk:016x}", parent=parent.pk, dormant=False, story_stamp=0, version=0)
