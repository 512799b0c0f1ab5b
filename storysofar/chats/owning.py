"""Makes and names dialogs, and decides who may use one. Every request that names an owner is checked here."""

import secrets
from dataclasses import replace

from storysofar.config.settings import Settings
from storysofar.errors import BadInput, Conflict, Forbidden
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.owner import Owner
from storysofar.memory.recognise.marks import number_of
from storysofar.store.cards import SHARED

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


class AnotherOwner(Conflict):
    def __init__(self, dialog: Dialog) -> None:
        super().__init__(f"The dialog {dialog.id!r} belongs to another user. Use another id.", "another_users_dialog")


def owned_by(dialog: Dialog, owner: Owner) -> Dialog:
    """A dialog goes to the first owner who is named for it, and never changes hands. Raises for any other."""
    if dialog.owner == owner:
        return dialog
    # Nobody is an owner too on the proxy, so a chat that has had one is taken, even as an export.
    had_a_request = dialog.last.memory is not None or dialog.last.fields is not None
    is_free = not dialog.users and (dialog.kind is Kind.KEPT or not had_a_request)
    if not is_free or dialog.tenant != owner.tenant:
        raise AnotherOwner(dialog)
    return replace(dialog, users=owner.users)


def proxied_for(dialog: Dialog, owner: Owner, memory: str | None) -> Dialog:
    """On the proxy, a request that names another memory is another chat too. One chosen on the dashboard stays."""
    if dialog.last.memory not in (None, memory or ""):
        raise AnotherOwner(dialog)
    dialog = owned_by(dialog, owner)
    return dialog if memory in (None, dialog.memory) else replace(dialog, memory=memory)


def kept_for(dialog: Dialog, owner: Owner) -> Dialog:
    """For the calls that add to a history that we keep. One that names nobody acts for the whole tenant."""
    if dialog.kind is not Kind.KEPT and dialog.transcript:
        message = f"The client of the dialog {dialog.id!r} holds its history. Use another id, or carry its story over."
        raise Conflict(message, "dialog_is_proxied")
    dialog = replace(dialog, kind=Kind.KEPT)
    return owned_by(dialog, owner) if owner.users else dialog


def synced_for(dialog: Dialog, owner: Owner) -> Dialog:
    """A client's story must not replace one of which we hold the only copy."""
    if dialog.kind in (Kind.KEPT, Kind.SUMMARY) and dialog.transcript:
        raise Conflict(f"The dialog {dialog.id!r} is kept by /chat. Use another id.", "dialog_is_kept")
    return owned_by(dialog, owner)


def is_open_to_tokens(dialog: Dialog) -> bool:
    """An end user's chat is not, nor one in a memory that a back end has named, which would lead to other chats."""
    return not dialog.users and (dialog.memory or SHARED).startswith(SHARED)


def for_a_token(dialog: Dialog) -> Dialog:
    """Raises unless an approved client's token may reach the dialog."""
    if not (dialog.kind is Kind.SYNCED and is_open_to_tokens(dialog)):
        raise Forbidden("This token reaches only synced chats.", "not_synced")
    return dialog


def owner_shown_as(dialog: Dialog, user: str | None) -> Owner:
    """For the calls that can give only `user`. The name that the API shows for a dialog stands for its whole owner."""
    owner = Owner.named(dialog.tenant, user)
    return dialog.owner if owner.user == dialog.owner.user else owner
