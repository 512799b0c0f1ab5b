"""Decides who may use a dialog. Every request that names an owner is checked here."""

from dataclasses import replace

from storysofar.errors import Conflict
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.owner import Owner
from storysofar.store.cards import SHARED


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


def owner_shown_as(dialog: Dialog, user: str | None) -> Owner:
    """For the calls that can give only `user`. The name that the API shows for a dialog stands for its whole owner."""
    owner = Owner.named(dialog.tenant, user)
    return dialog.owner if owner.user == dialog.owner.user else owner
