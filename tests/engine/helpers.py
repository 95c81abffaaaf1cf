"""Functions that workers import, and a listener that remembers."""

import os
import time
from pathlib import Path
from uuid import uuid4

import numpy as np

from daskdr.errors import option


class Recorder:
    def __init__(self):
        self.phases = []

    def begin(self, label):
        self.phases.append((label, []))

    def advance(self, done, total):
        self.phases[-1][1].append((done, total))

    @property
    def labels(self):
        return [label for label, _ in self.phases]


class KillsItsSender:
    def __init__(self, number):
        pass

    def __reduce__(self):
        os._exit(1)


def join(parts):
    return [value for part in parts for value in part]


def listed(value):
    return [value]


def number_and_square(number):
    return [number], number**2


def mark(folder):
    """Leave a trace that can be counted from any process."""
    Path(folder, f"{os.getpid()}-{uuid4().hex}").touch()


def marked_pair(folder, number):
    mark(folder)
    return [number], np.full(100, number)


def named_option(name, number):
    return option(name)


def slowly(seconds, value):
    time.sleep(seconds)
    return value
