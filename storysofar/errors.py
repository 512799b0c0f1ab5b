"""Refusals that reach the user, each with a message that says what to do."""


class Refusal(Exception):
    status = 400
    type = "invalid_request_error"

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.headers: dict[str, str] = {}

    def as_json(self) -> dict[str, dict[str, str]]:
        return {"error": {"message": self.message, "type": self.type, "code": self.code}}


class BadInput(Refusal):
    pass


class Unauthorized(Refusal):
    status = 401
    type = "authentication_error"


class OverBudget(Refusal):
    status = 402
    type = "budget_error"


class Forbidden(Refusal):
    status = 403
    type = "permission_error"


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class RateLimited(Refusal):
    status = 429
    type = "rate_limit_error"

    def __init__(self, message: str, code: str, seconds: int = 1) -> None:
        super().__init__(message, code)
        self.headers["Retry-After"] = str(seconds)


class Busy(RateLimited):
    status = 503


class Unavailable(Refusal):
    status = 503
    type = "server_error"


class ProviderError(Refusal):
    """The provider failed or refused; its status and message are passed on."""

    type = "provider_error"
    verbatim = False  # the provider's body has the shape that clients expect

    def __init__(self, message: str, code: str, status: int = 502) -> None:
        super().__init__(message, code)
        self.status = status
