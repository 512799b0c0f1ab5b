"""The commands that run the product."""

from pathlib import Path

import click
from click.core import ParameterSource

from storysofar.cli import options


@click.command()
@options.host
@options.port
@options.server
@click.option(
    "--flower-port",
    type=click.IntRange(0, 65535),
    default=options.FLOWER_PORT,
    show_default=True,
    help="Flower's port on loopback. If it is taken, or 0, any free one is used.",
)
@click.option("--demo", is_flag=True, help="Play a sample chat against a simulated provider. Needs no key.")
@click.option(
    "--lan", is_flag=True, help="Serve the home network too: make an access key, and show a QR code that logs in."
)
@click.option("--open", "open_browser", is_flag=True, help="Open the dashboard in a browser.")
def up(host: str, port: int, server: str, flower_port: int, demo: bool, lan: bool, open_browser: bool) -> None:
    """Run everything on this machine: the API, a worker and Flower."""
    from storysofar.launch.lan import EVERY_ADDRESS
    from storysofar.launch.up import Start, up

    if lan and click.get_current_context().get_parameter_source("host") is ParameterSource.DEFAULT:
        host = EVERY_ADDRESS
    start = Start(host, port, server, flower_port, lan, open_browser)
    if demo:
        from storysofar.demo.show import run_demo

        run_demo(start)
    else:
        up(start)


@click.command()
@options.host
@options.port
@options.server
@options.processes
def web(host: str, port: int, server: str, processes: int) -> None:
    """Run only the API and the dashboard."""
    from storysofar.launch.processes import become

    become("web", "--host", host, "--port", port, "--server", server, "--processes", processes)


@click.command()
@options.threads
@options.pulse
def worker(threads: int, pulse: Path | None) -> None:
    """Run only a worker, which writes the recaps."""
    from storysofar.launch.processes import become

    become("worker", "--threads", threads, *(["--pulse", pulse] if pulse else []))


@click.command()
@options.host
@options.flower_port
def flower(host: str, port: int) -> None:
    """Run only Flower, which shows the workers' tasks.

    The login is admin, with STORYSOFAR_FLOWER_PASSWORD.
    """
    from storysofar.launch.processes import become

    become("storysofar.launch.monitor", host, port)


@click.command()
def migrate() -> None:
    """Create or upgrade the database's tables."""
    from storysofar.launch.processes import run_step

    click.echo(f"Up to date: {run_step('migrate')}")
