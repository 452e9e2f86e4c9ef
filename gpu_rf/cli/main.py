"""The process around the commands: its signals and its streams."""

import os
import signal
import socket
import sys
import threading
from importlib.util import find_spec
from typing import Any

from gpu_rf.io.atomic import abandon_writes

# How long a checkpoint that is being written may hold up an exit. Kubernetes allows 30 s in all.
PATIENCE_SECONDS = 15

# The command's end or a signal, whichever comes first, decides the exit code.
_exiting = threading.Lock()


def main() -> int:
    if not (find_spec("click") and find_spec("pyarrow")):
        print("The gpu-rf command needs an extra. Run: pip install 'gpu-rf[cli]'", file=sys.stderr)
        return 1
    _exit_on_signals()
    import pyarrow

    from gpu_rf.cli.commands import run

    pyarrow.enable_signal_handlers(False)
    stdout: Any = sys.stdout
    stdout.reconfigure(errors="backslashreplace")
    code = run(sys.argv[1:])
    _exiting.acquire()
    return code


def _exit_on_signals() -> None:
    """Exit on SIGINT or SIGTERM, from a thread: a handler would wait for a long call to end."""
    listener, speaker = socket.socketpair()
    speaker.setblocking(False)
    signal.set_wakeup_fd(speaker.detach())
    stopping = signal.SIGINT, signal.SIGTERM
    for number in stopping:
        signal.signal(number, lambda number, frame: None)

    def wait() -> None:
        while (number := listener.recv(1)[0]) not in stopping:
            pass
        _exiting.acquire()
        try:
            abandon_writes(PATIENCE_SECONDS)
            os.write(2, f"\nStopped by {signal.Signals(number).name}.\n".encode())
        finally:
            os._exit(128 + number)

    threading.Thread(target=wait, daemon=True).start()
