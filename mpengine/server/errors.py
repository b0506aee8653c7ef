"""Errors in the shape that OpenAI's clients expect."""

from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from mpengine.errors import EngineError, InputError

_CLIENT_CLOSED_REQUEST = 499  # nginx's status for it, which only the log will see


class HttpError(Exception):
    """An error with a status of its own. `code` is the name by which a client tells it apart.

    `param` is the request's field that is at fault.
    """

    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    @classmethod
    def of(cls, error: Exception) -> "HttpError":
        if isinstance(error, HttpError):
            return error.with_traceback(None)  # whose frames would keep the call's memory
        if isinstance(error, HTTPException):  # the router's own, such as an unknown path
            return cls(error.status_code, error.detail)
        if isinstance(error, InputError):
            return cls(HTTPStatus.BAD_REQUEST, str(error))
        if isinstance(error, EngineError):
            return cls(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        if isinstance(error, ClientDisconnect):
            return cls(_CLIENT_CLOSED_REQUEST, "the client left", "client_left")
        return cls(HTTPStatus.INTERNAL_SERVER_ERROR, "the server failed: its log has the cause")

    @property
    def body(self) -> dict[str, Any]:
        if self.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            kind = "server_error"
        elif self.status == HTTPStatus.TOO_MANY_REQUESTS:
            kind = "rate_limit_error"
        else:
            kind = "invalid_request_error"
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": error}

    @property
    def headers(self) -> dict[str, str]:
        return {"Retry-After": "1"} if self.status == HTTPStatus.TOO_MANY_REQUESTS else {}
