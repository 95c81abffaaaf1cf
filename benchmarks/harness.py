"""Timing and printing, shared by every benchmark."""

import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

SCRATCH = Path(os.environ.get("DASKDR_BENCH_DIR", Path(tempfile.gettempdir()) / "daskdr-bench"))
SCALE = float(os.environ.get("DASKDR_BENCH_SCALE", "1"))


def scaled(n_rows: int, step: int = 100) -> int:
    """A number of rows at the chosen scale, in whole steps."""
    return max(round(n_rows * SCALE / step), 1) * step


def best_times(*jobs: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each job's least wall time. Jobs take turns, after a warm-up, so noise falls on all alike."""
    times = [[] for _ in jobs]
    for _ in range(repeats + 1):
        for job, taken in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    return [min(taken[1:] or taken) for taken in times]


def report(job: str, seconds: float, peer: str, peer_seconds: float, target: str = "") -> None:
    """Print one line: our time, the peer's, and their ratio."""
    ratio = seconds / peer_seconds
    verdict = f"{ratio:.2f} x its time" if ratio > 0.5 else f"{1 / ratio:.1f} x faster"
    print(
        f"{job:<52} {seconds:9.4f} s | {peer:<26} {peer_seconds:9.4f} s | {verdict:<18} {target}",
        flush=True,
    )


def peak_bytes() -> int:
    """This process's peak memory. Unlike ru_maxrss, it does not start from the parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def timed(function, *arguments):
    """The function's result, and the CPU time that it took."""
    start = time.process_time()
    return function(*arguments), time.process_time() - start
