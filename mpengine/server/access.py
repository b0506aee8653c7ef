"""Who may call: whoever has the API key, or without one, programs on this machine."""

import ipaddress
import secrets
from collections.abc import Collection
from http import HTTPStatus

from starlette.datastructures import Headers

from mpengine.server.errors import HttpError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_access(headers: Headers, api_key: str | None, allowed_origins: Collection[str]) -> None:
    if api_key:
        _check_key(headers, api_key)
    else:
        _check_local(headers, allowed_origins)


def _check_key(headers: Headers, api_key: str) -> None:
    offered = headers.get("authorization", "").removeprefix("Bearer ")
    # Headers were decoded as Latin-1, so encoding them again gives the bytes that were sent.
    if not secrets.compare_digest(offered.encode("latin-1"), api_key.encode()):
        raise HttpError(
            HTTPStatus.UNAUTHORIZED, "the API key is missing or wrong", "invalid_api_key"
        )


def _check_local(headers: Headers, allowed_origins: Collection[str]) -> None:
    """Keep other sites' pages out, although the browser that shows them is on this machine.

    A page that posts here gives itself away by Origin. One whose own name has been pointed at
    this machine (DNS rebinding) gives itself away by Host.
    """
    host = headers.get("host", "")
    is_known_origin = headers.get("origin") in (None, f"http://{host}", *allowed_origins)
    if not (is_known_origin and is_loopback(_without_port(host))):
        raise HttpError(
            HTTPStatus.FORBIDDEN,
            "without an API key, only local programs, this server's own page and those of "
            "--allowed-origins may call",
        )


def _without_port(host: str) -> str:
    if host.startswith("["):  # IPv6, as in [::1]:8000
        return host[1:].partition("]")[0]
    return host.partition(":")[0]
