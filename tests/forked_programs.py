"""Python programs that are forked from the process of `forked_ranks`, which has imported torch.

Each has a process, session, environment and streams of its own, and takes real signals. What it
cannot show is how a new interpreter starts and ends, so the tests of that start one.
"""

import os
import runpy
import socket
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.forked_ranks import ForkedProcess

TORCHRUN = str(Path(sys.executable).with_name("torchrun"))


def can_fork(words):
    return str(words[0]) in (sys.executable, TORCHRUN) and words[1] != "-c"


class ForkedProgram(psutil.Process):
    """As `psutil.Popen`. It runs in the namespaces of the process `beside`, if that is given."""

    def __init__(self, words, stdout, stderr, env, cwd=None, beside=None):
        ours, theirs = socket.socketpair()
        reader, writer = os.pipe()
        with ours, theirs, open(reader) as stdin:
            arguments = (list(map(str, words)), theirs, env, cwd or os.getcwd(), beside)
            self._forked = ForkedProcess(target=_run, args=arguments)
            self._forked.start()
            super().__init__(self._forked.pid)  # it waits for its streams, so it is still there
            socket.send_fds(ours, [b"."], [stdin.fileno(), stdout.fileno(), stderr.fileno()])
        self.stdin = open(writer, "wb")  # noqa: SIM115

    def poll(self):
        return self._forked.exitcode

    def wait(self, timeout=None):
        return self._forked.wait(timeout)


def run_forked(words, input, env, timeout, cwd=None):
    """As `subprocess.run`, which also reads until all that hold the pipes have ended."""
    readers, writers = zip(os.pipe(), os.pipe(), strict=True)
    with open(writers[0], "w") as stdout, open(writers[1], "w") as stderr:
        program = ForkedProgram(words, stdout, stderr, env, cwd)
    threads = ThreadPoolExecutor()
    texts = [threads.submit(_read_all, reader) for reader in readers]
    threads.shutdown(wait=False)
    try:
        with program.stdin:
            program.stdin.write(input.encode())
        status = program.wait(timeout)
        return subprocess.CompletedProcess(words, status, *(text.result(timeout) for text in texts))
    finally:
        if program.poll() is None:
            program.kill()


def _read_all(descriptor):
    with open(descriptor, encoding="utf-8") as stream:
        return stream.read()


def _run(words, channel, variables, folder, beside):
    os.setsid()
    with channel:
        _take_streams(socket.recv_fds(channel, 1, 3)[1])
    assert "huggingface_hub" not in sys.modules, "it would have read another environment"
    os.environ.clear()
    os.environ.update(variables)
    weakref.finalize._registered_with_atexit = False  # forking has emptied atexit's list
    if beside:
        _enter_namespaces_of(beside)
    os.chdir(folder)

    arguments = words if words[0] == TORCHRUN else words[1:]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def _take_streams(descriptors):
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115


def _enter_namespaces_of(pid):
    """As `nsenter`: only a child gets the new process ids, so this process stays to wait for it."""
    for kind in ("net", "uts", "ipc", "pid", "mnt"):  # the last brings another /proc
        with open(f"/proc/{pid}/ns/{kind}") as namespace:
            os.setns(namespace)
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
