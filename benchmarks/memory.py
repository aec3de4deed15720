"""Peak memory of a call, in a process of its own. It is read from /proc, so this needs Linux."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def peak_megabytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    kibibytes = next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
    return kibibytes * 1024 / 1e6


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
