"""The command that shows the bill."""

from typing import TYPE_CHECKING

import click

from storysofar.cli import options
from storysofar.cli.options import open_store, table

if TYPE_CHECKING:
    from storysofar.reports.report import By, Row
    from storysofar.reports.trial import Group

HOW_TO_PRICE = "Give their price on the dashboard's Prices page, or in STORYSOFAR_PRICES."


@click.command()
@click.option("--by", type=click.Choice(["day", "chat", "key"]), default="day", show_default=True, help="One row each.")
@click.option("--days", type=click.IntRange(1), help="Only the last so many days (UTC), today included.")
@click.option("--dialog", help="Only this chat, with the cache doctor's verdict.")
@click.option("--key-name", help="Only this access key's calls. By default, those of every key.")
@click.option(
    "--format", type=click.Choice(["table", "json", "csv"]), default="table", show_default=True, help="What to print."
)
@options.output
def report(by: "By", days: int | None, dialog: str | None, key_name: str | None, format: str, output: str) -> None:
    """Show what was spent, and what the same chats would have cost directly."""
    import orjson

    from storysofar.reports import report as reports
    from storysofar.reports.trial import compare_groups
    from storysofar.reports.verdict import cheaper_summariser, verdict
    from storysofar.stories.story import get_dialog

    with open_store(key_name) as (service, owner):
        chat = None if dialog is None else get_dialog(service.chats.cache, owner, dialog)
        database, currency = service.database, service.settings.currency
        rows = reports.report(database, currency, key_name, by, days, chat.pk if chat else None)
        found = verdict(service.chats, chat, currency) if chat else None
        cheaper = cheaper_summariser(database, service.chats.providers, chat, currency) if chat else None
        is_trial = service.settings.unfolded_share and not chat
        groups = compare_groups(database, currency, key_name, days) if is_trial else []
    if format == "csv":
        return options.write_output(output, reports.as_csv(rows, by, currency))
    if format == "json":
        answer: dict[str, object] = {"currency": currency, "by": by, "rows": rows, "total": reports.total(rows)}
        extras = {"verdict": found, "cheaper_summariser": cheaper, "groups": groups}
        answer |= {name: value for name, value in extras.items() if value}
        return options.write_output(
            output, orjson.dumps(answer, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
        )
    parts = [_spending([*rows, reports.total(rows)], by, currency) if rows else "No calls have been recorded."]
    if groups:
        parts.append(_groups(groups, currency))
    if found:
        parts.append(f"Costliest cause of cache misses: {found.cause}, {_figure(found.cost)} {currency}.")
        parts += [f"The line: {found.line!r}"] if found.line else []
        parts.append(found.remedy)
        parts += [f"Steady prefix would have saved about {found.steady_saving:.4f}."] if found.steady_saving else []
    if cheaper:
        parts.append(
            f"Recaps cost {cheaper.cost:.4f} {currency}. With STORYSOFAR_SUMMARY_PROVIDER={cheaper.provider}, "
            f"{cheaper.model} would have saved at least {cheaper.saving:.4f} of that."
        )
    text = "\n".join(parts)
    return click.echo(text) if output == "-" else options.write_output(output, f"{text}\n".encode())


def _spending(rows: list["Row"], by: str, currency: str) -> str:
    names = ("calls", "hit", "miss", "output", "cost", "direct_cost", "saved")
    spending = _table(
        [by, "calls", "hit", "miss", "output", f"cost {currency}", "direct", "saved"],
        [[row.label or "(no chat)", *(_figure(getattr(row, name)) for name in names)] for row in rows],
    )
    unpriced = f"\nCalls with no known price, left out of the money: {rows[-1].unpriced:,}. {HOW_TO_PRICE}"
    estimated = f"\nCalls with estimated usage (as after Stop) or a guessed price: {rows[-1].estimated:,}."
    return spending + (unpriced if rows[-1].unpriced else "") + (estimated if rows[-1].estimated else "")


def _groups(groups: list["Group"], currency: str) -> str:
    lines = (
        ("chats", "chats", 0),
        ("requests", "requests", 0),
        (f"{currency} a request", "cost_per_request", 6),
        ("ms a request", "mean_ms", 0),
        ("replies", "replies", 0),
        ("swipes a reply", "swipes_per_reply", 2),
        ("ratings", "ratings", 0),
        ("mean rating", "mean_rating", 2),
    )
    cells = [[label, *(_figure(getattr(group, name), places) for group in groups)] for label, name, places in lines]
    return "\n" + _table(["A/B", *(group.name for group in groups)], cells)


def _table(headings: list[str], rows: list[list[str]]) -> str:
    return table(headings, rows, numbers=range(1, len(headings)))


def _figure(value: float | None, places: int = 4) -> str:
    if value is None:
        return "?"
    return f"{value:,}" if isinstance(value, int) else f"{value:z,.{places}f}"
