"""What every page and form passes: the login, the form's token and the rate limit, and the headers that guard it."""

from typing import Any

from flask import Blueprint, current_app, g, redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import ValidationError, validate_csrf

from storysofar.access import logins
from storysofar.errors import BadInput, Unauthorized
from web.context import service
from web.dashboard.errors import error_page
from web.dashboard.headers import protect
from web.dashboard.language import remember_choice
from web.dashboard.links import here
from web.dashboard.sessions import fetch_secret
from web.guards import admit, check_rate, checks_access_itself, gate


class Pages(Blueprint):
    """A group of pages. Unless it is `public`, they need a login and their forms are checked."""

    def __init__(self, name: str, import_name: str, url_prefix: str | None = None, public: bool = False) -> None:
        super().__init__(name, import_name, url_prefix=url_prefix)
        self.before_request(_begin)
        if not public:
            self.before_request(_require_login)
            self.before_request(_check_form)
        self.after_request(protect)
        self.register_error_handler(Exception, error_page)

    def add_url_rule(
        self, rule: str, endpoint: str | None = None, view_func: Any = None, *rest: Any, **options: Any
    ) -> None:
        super().add_url_rule(rule, endpoint, checks_access_itself(view_func), *rest, **options)


def check_token() -> None:
    try:
        validate_csrf(request.form.get("csrf_token"))
    except ValidationError:
        raise BadInput("The form has expired.", "stale_form") from None


def _begin() -> None:
    fetch_secret(current_app)
    remember_choice()
    service().settings.refresh()  # another web process may have just saved them


def _require_login() -> ResponseReturnValue | None:
    try:
        admit(logins.tenant_of(service().database, gate(), session.get("ticket")))
    except Unauthorized:
        if request.method == "POST":
            raise Unauthorized("Log in first.", "not_logged_in") from None
        return redirect(url_for("login.form", next=here()))
    g.logged_in = gate().required()
    return None


def _check_form() -> None:
    """Forms can spend money, so they are limited as API calls are. Reading is free."""
    if request.method == "POST":
        check_token()
        check_rate()
