"""Who may call, and how much they may send."""

import ipaddress
import secrets

from fastapi import Request

from mpengine.server.protocol import HttpError

MOST_BODY_BYTES = 1 << 20


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def admit(request: Request, api_key: str | None) -> None:
    headers = request.headers
    if api_key:
        offered = headers.get("authorization", "").removeprefix("Bearer ")
        if not secrets.compare_digest(offered.encode("latin-1"), api_key.encode()):
            raise HttpError(401, "the API key is missing or wrong", "invalid_api_key")
        return
    # A page elsewhere can make a browser post here, or have its own name resolve to this machine.
    host = headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name) or headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HttpError(
            403, "without an API key, only this server's own page and local programs may call"
        )


async def read_body(request: Request) -> bytes:
    too_large = HttpError(413, f"a request's body may have {MOST_BODY_BYTES} bytes")
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MOST_BODY_BYTES:
            raise too_large
    return bytes(body)
