"""How the ranks that a launcher started find rank 0.

Rank 0 listens on a free port, and broadcasts its address and a random key through the launcher's
own channel. Each other rank then connects twice, once for each socket of its `Link`.
"""

import hashlib
import ipaddress
from contextlib import closing
from pathlib import Path

from mpengine.errors import EngineError
from mpengine.runtime.channels import launcher_channel
from mpengine.runtime.handshake import (
    Arrival,
    Caller,
    Door,
    accept_all,
    connect,
    new_key,
    open_server,
)
from mpengine.runtime.launch import LOOPBACK, Launch, Peer
from mpengine.runtime.link import Link
from mpengine.runtime.world import World

_PURPOSES = ("work", "heartbeat")
_DIGEST_DIGITS = 8


def gather_world(launch: Launch) -> World:
    """On rank 0: wait for the launcher's other ranks."""
    key = new_key()
    expected = [(rank, purpose) for rank in range(1, launch.size) for purpose in _PURPOSES]
    with closing(launcher_channel(launch)) as channel, open_server(channel.host) as server:
        channel.broadcast(f"{channel.host} {server.getsockname()[1]} {key}")
        arrivals = accept_all(server, key, expected, channel.join_seconds)

    # Only a rank on another host can tell at which address this host is reached.
    remote = [arrival for arrival in arrivals.values() if _remote_address(arrival)]
    own_address = remote[-1].stream.getsockname()[0] if remote else LOOPBACK
    peers = []
    for rank in range(1, launch.size):
        work, heartbeat = (arrivals[rank, purpose] for purpose in _PURPOSES)
        address = _remote_address(work) or own_address
        peers.append(Peer(Link(work.stream, heartbeat.stream), address))
    world = World(own_address, peers, launch.is_mpi)
    _require_same_version(world, [arrival.caller for arrival in arrivals.values()])
    return world


def _remote_address(arrival: Arrival) -> str | None:
    address = arrival.stream.getpeername()[0]
    return None if ipaddress.ip_address(address).is_loopback else address


def _require_same_version(world: World, callers: list[Caller]) -> None:
    """Other code could misread our messages, or split the weights in another way."""
    ours = _code_version()
    for caller in callers:
        if caller.version != ours:
            theirs = caller.version or "an older one"
            world.fail(
                f"rank 0 runs mpengine {ours}, but rank {caller.rank} runs {theirs}: "
                "install the same version on every host"
            )
            world.close()
            raise EngineError(world.failure)


def _code_version() -> str:
    """With a digest of the source, since two commits can have one version number."""
    from mpengine import __version__  # which is set only once this module has been imported

    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return f"{__version__}+{digest.hexdigest()[:_DIGEST_DIGITS]}"


def reach_first_rank(launch: Launch) -> Link:
    """On any other rank: connect to rank 0."""
    with closing(launcher_channel(launch)) as channel:
        host, port, key = channel.broadcast(None).split()
    door = Door(0, host, int(port), key)
    version = _code_version()
    callers = [Caller(launch.rank, purpose, version) for purpose in _PURPOSES]
    return Link(*(connect(door, caller, channel.join_seconds) for caller in callers))
