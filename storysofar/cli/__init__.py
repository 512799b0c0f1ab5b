"""The `storysofar` command. Each module here imports what it needs inside its commands, so that help is quick."""

import click

from storysofar.cli import backup, chat, extension, files, keys, report, serve
from storysofar.launch.plain_errors import PlainErrors


class Commands(PlainErrors, click.Group):
    pass


SERVING = (serve.up, serve.web, serve.worker, serve.flower, serve.migrate)
OTHERS = (extension.extension, keys.key, backup.backup, chat.chat, files.import_, files.export, report.report)


@click.group(cls=Commands, commands=[*SERVING, *OTHERS])
@click.version_option(package_name="storysofar")
def main() -> None:
    """Keeps long chats cheap by summarising them in the background."""
