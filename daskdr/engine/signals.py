"""How Ctrl-C and SIGTERM end a job."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Stopped(KeyboardInterrupt):
    """A signal ended the job. By convention the exit status is 128 + `signal`."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)
        super().__init__(f"Stopped by {'Ctrl-C' if number == signal.SIGINT else self.signal.name}.")


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Raise `Stopped` on Ctrl-C or SIGTERM, so that outputs and processes are cleaned up."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGINT, signal.SIGTERM]

    def stop(number: int, frame: FrameType | None) -> None:
        # Launchers repeat a signal, which would cut the cleanup short.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise Stopped(number)

    def stop_again(report: "sys.UnraisableHookArgs") -> None:
        # Python discards an exception that lands in a destructor or in a callback from C.
        if isinstance(report.exc_value, Stopped):
            signal.signal(signal.SIGTERM, stop)
            threading.Timer(0.05, os.kill, [os.getpid(), report.exc_value.signal]).start()
        else:
            previous_hook(report)

    previous_hook, sys.unraisablehook = sys.unraisablehook, stop_again
    previous = [signal.signal(number, stop) for number in numbers]
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)


@contextmanager
def shielding_children() -> Iterator[None]:
    """Threads started here, and the processes that they start, never see Ctrl-C.

    A terminal sends it to every process of the job, but stopping them is the client's task.
    """
    if sys.platform == "win32":
        yield
        return
    import multiprocessing

    # The first lock starts multiprocessing's helper process, which would lift the mask.
    multiprocessing.get_context("spawn").Lock()
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
