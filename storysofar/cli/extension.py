"""The command that installs the SillyTavern extension."""

import re

import click

from storysofar.cli.options import DEFAULT_PORT


@click.command()
@click.argument("folder", default="")
@click.option(
    "--url", default=f"http://127.0.0.1:{DEFAULT_PORT}", show_default=True, help="The server that it offers to use."
)
def extension(folder: str, url: str) -> None:
    """Install or update the extension in SillyTavern's FOLDER.

    FOLDER may also be its data folder, or one user's. Leave it out if SillyTavern is running on this machine.
    """
    from storysofar.setup.extension import install_extension

    if not re.match(r"https?://(\w|\[[\w:.]+\])", url):
        raise click.BadParameter("it must start with http:// or https://, and name a host", param_hint="--url")
    click.echo(f"Installed in {install_extension(folder, url)}")
    click.echo("Reload SillyTavern, then press Connect under Extensions. 请刷新酒馆，再到“扩展程序”里点“连接”。")
