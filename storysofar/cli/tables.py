"""Tables for the commands' output."""

from collections.abc import Collection, Iterable, Sequence

# A table is never cut to the terminal's width, since half a number or half an id misleads.
UNLIMITED_WIDTH = 100_000


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: Collection[int] = ()) -> str:
    """The columns at the positions in `numbers` are set flush right."""
    from rich.console import Console
    from rich.table import Column, Table

    from storysofar.logs import printable

    columns = [Column(heading, justify="right" if at in numbers else "left") for at, heading in enumerate(headings)]
    grid = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*map(printable, row))
    console = Console(width=UNLIMITED_WIDTH, color_system=None, markup=False, emoji=False, highlight=False)
    with console.capture() as drawn:
        console.print(grid)
    return "\n".join(map(str.rstrip, drawn.get().splitlines()))
