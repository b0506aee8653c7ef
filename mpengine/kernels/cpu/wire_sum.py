"""All-reduce between hosts: each sends its term to every other, and adds up what it receives.

That takes one trip over the network, and latency is all that counts for a token. A sum is started
by one kernel and finished by another, so that other work can run while its bytes are under way.

`x` is our term, and `terms` has a row for each host's. `peers` names each host by its socket's
descriptor or its MPI rank. `transfers` has two words for each: for what we send it, and it us.
"""

import select

import numpy as np
from llvmlite import ir
from numba import types

from mpengine.kernels.cpu.intrinsics import (
    I32,
    I64,
    at,
    atomic_load,
    call,
    instruction,
    pointer_to,
    yield_core,
)
from mpengine.kernels.cpu.jit import Floats, Integers, Kernel, helper
from mpengine.kernels.cpu.pairwise import add_pairwise

# The words of `status`. Once a wire is broken, its sums end at once and mean nothing.
IS_BROKEN, LOST_HOST, PATIENCE_MILLISECONDS = range(3)
STATUS_WORDS = 3
# The words of `library`: the addresses of MPI's functions, its handles, and room for its results.
MPI_ISEND, MPI_IRECV, MPI_TEST, MPI_FLOAT, MPI_COMM, _MPI_FLAG, _MPI_STATUS = range(7)
LIBRARY_WORDS = 16

_SENT, _RECEIVED = range(2)
_FLOAT_BYTES = 4
_READABLE, _WRITABLE = select.POLLIN, select.POLLOUT
_NO_SOCKET = -1
# Waking from a sleep takes longer than a good network does, so a wait begins by trying again and
# again: for about half a millisecond on sockets. MPI moves data only while it is being asked, so
# there it goes on for far longer, though it then lets other processes have the core.
_EAGER_TRIES = 2000
_MPI_TRIES = 100_000

_BYTES = types.CPointer(types.uint8)
_WORD = types.int64


@instruction(_WORD(_WORD, _BYTES, _WORD))
def _send(builder: ir.IRBuilder, socket: ir.Value, data: ir.Value, size: ir.Value) -> ir.Value:
    return call(builder, "send", I64, builder.trunc(socket, I32), data, size, I32(0))


@instruction(_WORD(_WORD, _BYTES, _WORD))
def _receive(builder: ir.IRBuilder, socket: ir.Value, data: ir.Value, size: ir.Value) -> ir.Value:
    return call(builder, "recv", I64, builder.trunc(socket, I32), data, size, I32(0))


@instruction(types.void(_WORD, _WORD))
def _sleep(builder: ir.IRBuilder, socket: ir.Value, events: ir.Value) -> None:
    """For a millisecond, or until the socket has one of the events."""
    with builder.goto_entry_block():
        pollfd = builder.alloca(I64)  # a descriptor of 32 bits, then the events
    descriptor = builder.zext(builder.trunc(socket, I32), I64)
    builder.store(builder.or_(descriptor, builder.shl(events, I64(32))), pollfd)
    call(builder, "poll", I32, pollfd, I64(1), I32(1))


def _emit_call(builder: ir.IRBuilder, address: ir.Value, *words: ir.Value) -> ir.Value:
    """MPI's handles are integers in one library and pointers in another. A word holds either."""
    signature = ir.FunctionType(I32, [word.type for word in words])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), words)


_WORDS = types.CPointer(_WORD)
_FLOATS = types.CPointer(types.float32)
# Each takes the function's address, then its arguments, and returns MPI's error code.
_mpi_post = instruction(types.int32(_WORD, _FLOATS, *[_WORD] * 5, _WORDS))(_emit_call)
_mpi_test = instruction(types.int32(_WORD, _WORDS, _WORDS, _WORDS))(_emit_call)


@helper
def _lose(status: Integers, host: int) -> None:
    if not status[IS_BROKEN]:
        status[LOST_HOST] = host
        status[IS_BROKEN] = 1


@helper
def _trade_bytes(
    x: Floats, count: int, terms: Floats, hosts: int, peers: Integers, transfers: Integers,
    status: Integers,
) -> int:  # fmt: skip
    """Send and receive what the sockets take without waiting. Returns how many bytes moved."""
    size = count * _FLOAT_BYTES
    ours = pointer_to(x, np.uint8)
    theirs = pointer_to(terms, np.uint8)
    moved = 0
    for host in range(hosts):
        done = at(transfers, 2 * host)
        if done[_SENT] < size:
            sent = _send(peers[host], at(ours, done[_SENT]), size - done[_SENT])
            done[_SENT] += max(sent, 0)
            moved += max(sent, 0)
    for host in range(hosts):
        done = at(transfers, 2 * host)
        if done[_RECEIVED] < size:
            target = at(theirs, host * size + done[_RECEIVED])
            received = _receive(peers[host], target, size - done[_RECEIVED])
            if received == 0:  # the end of the stream, which also follows any error
                _lose(status, host)
            done[_RECEIVED] += max(received, 0)
            moved += max(received, 0)
    return moved


@Kernel
def start_over_sockets(
    task: int, tasks: int, x: Floats, count: int, terms: Floats, hosts: int, own: int,
    peers: Integers, transfers: Integers, status: Integers,
) -> None:  # fmt: skip
    for transfer in range(2 * hosts):
        transfers[transfer] = count * _FLOAT_BYTES if transfer // 2 == own else 0
    if not atomic_load(at(status, IS_BROKEN)):
        _trade_bytes(x, count, terms, hosts, peers, transfers, status)


@Kernel
def finish_over_sockets(
    task: int, tasks: int, x: Floats, count: int, terms: Floats, hosts: int, own: int,
    peers: Integers, transfers: Integers, status: Integers, out: Floats,
) -> None:  # fmt: skip
    size = count * _FLOAT_BYTES
    tries = 0
    for host in range(hosts):
        done = at(transfers, 2 * host)
        while done[_SENT] < size or done[_RECEIVED] < size:
            if atomic_load(at(status, IS_BROKEN)):
                return
            has_moved = _trade_bytes(x, count, terms, hosts, peers, transfers, status) > 0
            tries = 0 if has_moved else tries + 1
            if tries > _EAGER_TRIES + status[PATIENCE_MILLISECONDS]:
                _lose(status, host)
            elif tries > _EAGER_TRIES:
                events = _READABLE * (done[_RECEIVED] < size) | _WRITABLE * (done[_SENT] < size)
                _sleep(peers[host], events)
    add_pairwise(out, count, terms, count, hosts, own, x, terms)


@Kernel
def start_over_mpi(
    task: int, tasks: int, x: Floats, count: int, terms: Floats, hosts: int, own: int,
    peers: Integers, transfers: Integers, status: Integers, library: Integers, tag: int,
) -> None:  # fmt: skip
    for transfer in range(2 * hosts):
        host = transfer // 2
        if host == own or atomic_load(at(status, IS_BROKEN)):
            continue
        is_sent = transfer % 2 == _SENT
        error = _mpi_post(
            library[MPI_ISEND if is_sent else MPI_IRECV],
            x if is_sent else at(terms, host * count), count, library[MPI_FLOAT],
            peers[host], tag, library[MPI_COMM], at(transfers, transfer),
        )  # fmt: skip
        if error:
            _lose(status, host)


@Kernel
def finish_over_mpi(
    task: int, tasks: int, x: Floats, count: int, terms: Floats, hosts: int, own: int,
    peers: Integers, transfers: Integers, status: Integers, library: Integers, tag: int,
    out: Floats,
) -> None:  # fmt: skip
    is_done = at(library, _MPI_FLAG)
    for transfer in range(2 * hosts):
        host = transfer // 2
        is_done[0] = host == own
        tries = 0
        while not is_done[0]:
            if atomic_load(at(status, IS_BROKEN)):
                return
            request = at(transfers, transfer)
            error = _mpi_test(library[MPI_TEST], request, is_done, at(library, _MPI_STATUS))
            tries += 1
            if error or tries > _MPI_TRIES + status[PATIENCE_MILLISECONDS]:
                _lose(status, host)
            elif tries > _MPI_TRIES:
                _sleep(_NO_SOCKET, 0)
            elif tries > _EAGER_TRIES:
                yield_core()
    add_pairwise(out, count, terms, count, hosts, own, x, terms)
