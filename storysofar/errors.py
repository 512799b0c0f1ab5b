"""Refusals that reach the user, each with a message that says what to do."""

from enum import StrEnum


class Refusal(Exception):
    status = 400
    type = "invalid_request_error"

    def __init__(self, message: str, code: str, status: int | None = None) -> None:
        super().__init__(message)
        self.message, self.code, self.status = message, code, status or self.status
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


class FoldFailed(Exception):
    """Why a job failed. Like a refusal's, its text quotes no chat and no key."""


class Fault(StrEnum):
    """What is wrong with a provider or its account, whatever the request."""

    KEY_REFUSED = "key_refused"
    NO_BALANCE = "no_balance"
    UNREACHABLE = "unreachable"
    FAILING = "failing"

    def advice(self, provider: str) -> str:
        key = "DEEPSEEK_API_KEY" if provider == "default" else "its key"
        return (
            f"The provider {provider} "
            + {
                Fault.KEY_REFUSED: f"refuses the key. Check {key}, or enter a new one on the dashboard.",
                Fault.NO_BALANCE: "has an empty balance. Top it up; folds then go on by themselves.",
                Fault.UNREACHABLE: "cannot be reached. Check the network and its base URL.",
                Fault.FAILING: "keeps failing, so its summary calls are held back.",
            }[self]
        )


class ProviderError(Refusal):
    """The provider failed or refused; its status and message are passed on."""

    type = "provider_error"
    verbatim = False  # the provider's body has the shape that clients expect
    sent = False  # the call broke after its request had left, so it may be billed

    def __init__(self, message: str, code: str, status: int = 502, fault: Fault | None = None) -> None:
        super().__init__(message, code, status)
        self.fault = fault
