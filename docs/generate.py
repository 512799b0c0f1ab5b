"""Writes the two reference pages from the code: `python -m docs.generate`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from storysofar.cli import main as command_line
from storysofar.config.settings import Settings, variable_name

FOLDER = Path(__file__).parent
GENERATED = "<!-- Written by `python -m docs.generate`. Change the code, not this page. -->"

SETTINGS_INTRO = """Settings come from the environment, then from a `.env` file (UTF-8) in the current folder.
Unknown names are ignored. What is saved on the [dashboard](dashboard.md#settings) is kept in `settings.env` in the data
folder, and counts where neither of those has a value."""


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = (
        [" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in [heading, ["---"] * len(heading), *rows]
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def settings_page() -> Iterator[str]:
    yield from ("# Settings", SETTINGS_INTRO)
    rows = []
    for name, field in Settings.model_fields.items():
        default = {True: "on", False: "off"}[field.default] if field.annotation is bool else field.default
        shown = "" if field.default_factory or default is None else f"`{default}`"
        rows += [] if field.exclude else [(f"`{variable_name(name)}`", shown, field.description or "")]
    yield table(("Setting", "Default", "Meaning"), rows)


def commands_page() -> Iterator[str]:
    yield "# Command line"
    yield "If `storysofar` is not on your PATH, `python -m storysofar` does the same."
    yield from _command(click.Context(command_line, info_name="storysofar", terminal_width=100))


def _command(context: click.Context) -> Iterator[str]:
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from _command(click.Context(group.get_command(context, name), context, name, terminal_width=100))
    else:
        yield f"## {context.command_path}\n\n```\n{context.get_help()}\n```"


def pages() -> dict[Path, str]:
    writers = {"settings.md": settings_page, "commands.md": commands_page}
    return {FOLDER / name: "\n\n".join([GENERATED, *write()]) + "\n" for name, write in writers.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8", newline="\n")
