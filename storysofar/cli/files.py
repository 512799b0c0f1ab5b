"""The commands that import and export chats."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from storysofar.cli import options
from storysofar.cli.options import open_store, table

if TYPE_CHECKING:
    from storysofar.chats.chats import Chats
    from storysofar.files.gathering import Gathering
    from storysofar.files.importing import Estimate

MOST_NAMED = 5


class _Stored(NamedTuple):
    """What is kept of each chat for the closing table. The chats themselves would fill the memory."""

    pk: int
    job: str | None
    state: str
    title: str


key_name = click.option("--key-name", help="The access key whose chats these are. By default, the owner's.")


@click.command("import")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--yes", "-y", is_flag=True, help="Do not ask before spending.")
@click.option("--profile", help="What the recaps must keep: general, roleplay, support, coding or your own.")
@click.option("--dialog", help="Import one chat under this id, to continue it through /chat.")
@click.option(
    "--merged/--not-merged",
    default=None,
    help="Whether SillyTavern will join neighbouring messages of one role, as its DeepSeek source does. "
    "By default, the source of the chat's last reply decides.",
)
@key_name
def import_(
    paths: tuple[Path, ...],
    yes: bool,
    profile: str | None,
    dialog: str | None,
    merged: bool | None,
    key_name: str | None,
) -> None:
    """Import chats, and write their recaps ahead of time.

    PATHS are files, folders or ZIP archives with the exports of SillyTavern, RisuAI, ChatGPT, Claude, DeepSeek,
    Open WebUI, Cherry Studio or storysofar, ShareGPT data or OpenAI-style message lists. The likely cost is shown
    first. The server need not be running.
    """
    from storysofar.chats.profiles import profile_names
    from storysofar.config.logs import printable
    from storysofar.files.gathering import Gathering
    from storysofar.files.importing import estimate, import_chats

    found = Gathering(merged)
    for path in paths:
        found.add_path(path)
    for note in _skipped(found):
        click.echo(printable(note), err=True)
    if not found.chats:
        raise click.ClickException("There is no chat to import. 没有可导入的聊天。")
    if dialog is not None and len(found.chats) > 1:
        raise click.UsageError(f"--dialog takes one chat, and these files hold {len(found.chats)}.")
    with open_store(key_name) as (service, tenant):
        likely = estimate(service.chats, tenant, found.chats, dialog, profile)
        click.echo("\n".join([_summary(likely, service.settings.currency), *_not_used(found)]))
        if likely.chapters and profile is None:
            chosen, choices = service.settings.profile, ", ".join(profile_names(service.settings))
            click.echo(f"The profile is {chosen or 'picked for each chat'}. --profile takes: {choices}.")
        if likely.chapters and not yes:
            click.confirm("Write the recaps? (写入前情提要？)", abort=True)
        imports = []
        for each in import_chats(service.chats, tenant, found.chats, dialog, profile):
            state = "new" if each.new else f"{each.added:,} added" if each.added else "known"
            imports.append(_Stored(each.dialog.pk, each.job.id if each.job else None, state, each.title))
        failures = _watch(service.chats, tenant, imports)
        rows = [_outcome(service.chats, each) for each in imports]
    click.echo(table(["dialog", "messages", "folded", "state", "title"], rows, numbers=[1, 2]))
    if failures:
        raise click.ClickException(
            f"The chats are stored, but some recaps are missing: {'; '.join(dict.fromkeys(failures))}\n"
            "Run the same command again to write the rest."
        )


@click.command()
@click.argument("dialog", required=False)
@options.output
@key_name
def export(dialog: str | None, output: str, key_name: str | None) -> None:
    """Export a chat with its recaps, pins and options. Without DIALOG, list the chats."""
    from datetime import datetime

    from storysofar.files.exporting import export_chat, list_chats
    from storysofar.stories.story import get_dialog

    with open_store(key_name) as (service, tenant):
        if dialog is None:
            rows = [
                (chat.id, f"{datetime.fromtimestamp(chat.seen_at):%Y-%m-%d %H:%M}", f"{chat.length:,}", chat.title)
                for chat in list_chats(service.database, tenant)
            ]
            headings = ["dialog", "last turn", "messages", "title"]
            click.echo(table(headings, rows, numbers=[2]) if rows else "There are no chats yet.")
        else:
            options.write_output(output, export_chat(service.database, get_dialog(service.chats.cache, tenant, dialog)))


def _skipped(found: "Gathering") -> list[str]:
    notes = [f"Skipped (已跳过): {fault.message}" for fault in found.broken.listed]
    if unlisted := found.broken.count - len(notes):
        notes.append(f"Skipped (已跳过): {unlisted:,} more damaged chats or files.")
    for what, names in (("empty chats (空聊天)", found.empty), ("files of an unknown kind (未知文件)", found.unknown)):
        more = f" and {names.count - MOST_NAMED:,} more" if names.count > MOST_NAMED else ""
        notes += [f"Skipped {what}: {', '.join(names.listed[:MOST_NAMED])}{more}."] if names.count else []
    return notes


def _not_used(found: "Gathering") -> list[str]:
    notes = []
    if found.hidden:
        notes.append(
            f"Hidden messages (隐藏消息): {found.hidden:,}. They are stored. A hidden start is used only in a chat "
            "that remembers hidden messages: see its options, or STORYSOFAR_REMEMBER_HIDDEN."
        )
    if found.left_out:
        counts = "; ".join(f"{kind}: {count:,}" for kind, count in found.left_out.most_common())
        notes.append(f"Left out (未导入): {counts}.")
    return notes


def _summary(likely: "Estimate", currency: str) -> str:
    found = f"New or longer chats: {likely.chats:,}, with {likely.messages:,} new messages."
    if not likely.chapters:
        return f"{found} No recaps need writing."
    cost = "unknown (see STORYSOFAR_PRICES)" if likely.cost is None else f"{likely.cost:.4f} {currency}"
    return f"{found}\nChapters to write: {likely.chapters:,}, from {likely.tokens:,} tokens. Likely cost: {cost}."


def _watch(chats: "Chats", tenant: str, imports: list[_Stored]) -> list[str]:
    """Returns the reasons of the jobs that did not finish."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

    from storysofar.files.importing import progress
    from storysofar.folds.runner import await_jobs

    dialogs = {each.job: each.pk for each in imports if each.job}
    counts, failures = {id: progress(chats, pk) for id, pk in dialogs.items()}, []
    columns = (SpinnerColumn("line"), "Chapters", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not dialogs) as bar:
        task = bar.add_task("", total=None)
        for id, moved, failure in await_jobs(chats, tenant, list(dialogs)):
            if moved:
                done, total = progress(chats, dialogs[id])
                counts[id] = done, counts[id][1] if failure else total
            failures += [failure] if failure else []
            bar.update(task, completed=sum(c[0] for c in counts.values()), total=sum(c[1] for c in counts.values()))
    return failures


def _outcome(chats: "Chats", stored: _Stored) -> list[str]:
    if (dialog := chats.cache.by_pk(stored.pk)) is None:
        return ["", "", "", "erased", stored.title]
    folded = sum(map(len, dialog.plan().folded))
    return [dialog.id, f"{len(dialog.transcript):,}", f"{folded:,}", stored.state, stored.title]
