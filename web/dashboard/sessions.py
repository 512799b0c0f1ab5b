"""The signed cookie that holds a browser's login, language, form token and messages."""

from contextlib import suppress
from datetime import timedelta
from hashlib import sha256

from flask import Flask, Request, Response, request
from flask.sessions import SecureCookieSession, SecureCookieSessionInterface, SessionMixin
from flask_wtf.csrf import generate_csrf

from storysofar.access.logins import LOGIN_SECONDS, cookie_secret
from storysofar.store.database import STORE_FAILURES

COOKIE = "storysofar_"


def install_sessions(app: Flask) -> None:
    app.config.update(
        SESSION_COOKIE_SAMESITE="Lax",
        PERMANENT_SESSION_LIFETIME=timedelta(seconds=LOGIN_SECONDS),
        WTF_CSRF_TIME_LIMIT=None,  # a page may stay open for days
    )
    app.session_interface = _Sessions()
    app.jinja_env.globals["csrf_token"] = generate_csrf


def fetch_secret(app: Flask) -> None:
    """It is in the store, which may be away when the process starts."""
    app.secret_key = app.secret_key or cookie_secret(app.extensions["storysofar"].database)


class _Sessions(SecureCookieSessionInterface):
    """A request that brings no cookie of ours and sets none, like every API call, costs no signing."""

    def open_session(self, app: Flask, request: Request) -> SecureCookieSession | None:
        if COOKIE in request.environ.get("HTTP_COOKIE", ""):
            with suppress(*STORE_FAILURES):
                fetch_secret(app)
                return super().open_session(app, request)
        return self.session_class()

    def save_session(self, app: Flask, session: SessionMixin, response: Response) -> None:
        if session.modified and app.secret_key:
            super().save_session(app, session, response)

    def get_cookie_name(self, app: Flask) -> str:
        """Cookies ignore ports, so two servers on one machine need two names."""
        return COOKIE + sha256(str(app.secret_key).encode()).hexdigest()[:8]

    def get_cookie_secure(self, app: Flask) -> bool:
        return request.is_secure or request.headers.get("X-Forwarded-Proto") == "https"
