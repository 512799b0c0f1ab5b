"""How every command and process reports a failure that the user can mend."""

from typing import Any

import click


class PlainErrors(click.Command):
    """Shows a refusal or a bad setting as one line."""

    def invoke(self, ctx: click.Context) -> Any:
        from storysofar.config.logs import tolerate_any_console
        from storysofar.config.settings import SettingsError
        from storysofar.errors import Refusal

        tolerate_any_console()
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            raise click.ClickException(refusal.message) from None
        except SettingsError as error:
            raise click.ClickException(f"Bad setting (设置有误): {error}") from None
