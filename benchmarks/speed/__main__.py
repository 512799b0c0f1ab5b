"""Times the product, a bare relay and LiteLLM side by side, and prints Markdown.

    python -m benchmarks.speed DATA_FOLDER --litellm PATH_TO_LITELLM

The provider is simulated. Every feature of the product is at its default.
"""

import os
import platform
import shutil
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.speed import contenders, measures
from benchmarks.speed.chats import Text
from benchmarks.speed.provider import TEXTS


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--litellm", default=shutil.which("litellm"), required=True, help="LiteLLM's command.")
@click.option("--only", multiple=True, type=click.Choice(list(measures.ALL)), help="By default, all.")
def main(data: Path, litellm: str, only: tuple[str, ...]) -> None:
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    with ExitStack() as stack:
        provider = stack.enter_context(contenders.provider(data))
        base = f"http://127.0.0.1:{provider.port}/v1"
        field = measures.Field(
            provider=provider,
            texts={language: Text(data, language) for language in TEXTS},
            sqlite=stack.enter_context(contenders.product(base)),
            postgres=stack.enter_context(contenders.product(base, postgres=True)),
            relay=stack.enter_context(contenders.relay(base)),
            litellm=stack.enter_context(contenders.litellm(base, litellm)),
        )
        names = [name for name in measures.ALL if name in only or not only]
        if "memory" in names:
            field.fresh_memory.extend(measures.memory_now(field))
        for name in names:
            print(f"\n## {measures.ALL[name].__doc__}\n")
            for index, row in enumerate(measures.ALL[name](field)):
                print(f"| {' | '.join(map(str, row))} |", flush=True)
                if index == 0:
                    print("|" + " --- |" * len(row))


if __name__ == "__main__":
    main()
