"""A small chat in the terminal, and its command."""

import sys
from typing import TYPE_CHECKING

import click

from storysofar.cli.options import DEFAULT_PORT
from storysofar.errors import Refusal

if TYPE_CHECKING:
    from storysofar.launch.client import Dialog


def converse(dialog: "Dialog") -> None:
    summary = dialog.summary()
    _note(f"Dialog {dialog.id}. /summary shows what is remembered, and /quit leaves.")
    while (line := _read()) != "/quit":
        try:
            if line == "/summary":
                _show(dialog.summary() or "Nothing has been folded yet.")
            elif line:
                turn = dialog.say(line)
                _show(turn["reply"])
                before, summary = summary, dialog.summary()
                if summary and summary != before:
                    _note("[older messages were folded into a recap; /summary shows it]")
                queued = "; a fold is running in the background" if turn["summary_updated"] else ""
                _note(f"[{turn['tokens_saved']:,} tokens saved{queued}]")
        except Refusal as refusal:
            click.secho(refusal.message, fg="red", err=True)
    _note(f"To continue: storysofar chat --dialog {dialog.id}")


def _read() -> str:
    try:
        return input("> " if sys.stdin.isatty() else "").strip()
    except (EOFError, KeyboardInterrupt):
        return "/quit"


def _show(text: str) -> None:
    # A model's text must not steer the terminal.
    click.echo(
        "".join(
            character for character in text if character in "\n\t" or " " <= character < "\x7f" or character > "\x9f"
        )
    )


def _note(text: str) -> None:
    click.secho(text, dim=True)


@click.command()
@click.option("--url", default=f"http://127.0.0.1:{DEFAULT_PORT}", show_default=True, help="Where storysofar runs.")
@click.option("--dialog", help="A dialog to continue. By default a new one starts.")
def chat(url: str, dialog: str | None) -> None:
    """Chat in the terminal, and watch the folds and the tokens saved.

    It sends STORYSOFAR_ACCESS_KEY, if that is set.
    """
    import secrets

    from storysofar.config.settings import load_settings
    from storysofar.launch.client import Dialog, Server

    converse(Dialog(Server(url, load_settings().access_key), dialog or f"terminal-{secrets.token_hex(3)}"))
