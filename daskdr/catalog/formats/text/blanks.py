"""Aligned text, rewritten with one space between cells, which is what Arrow can parse."""

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import kernel

_SPACE, _TAB, _QUOTE, _LINE_FEED, _RETURN = b' \t"\n\r'


def single_blanks(text: bytes) -> bytes:
    """`text` with no blanks at either end of a line and one between cells, quoted ones aside."""
    out = np.empty(len(text), np.uint8)
    return out[: _squeeze(np.frombuffer(text, np.uint8), out)].tobytes()


@kernel
def _squeeze(text: Array, out: Array) -> int:
    length = 0
    line_start, gap, quoted, in_quotes = True, False, False, False
    for octet in text:
        if in_quotes:
            in_quotes = octet != _QUOTE
        elif octet == _SPACE or octet == _TAB:  # noqa: SIM109  # Numba compiles this faster.
            gap = True
            continue
        elif octet == _LINE_FEED or octet == _RETURN:  # noqa: SIM109
            line_start, gap = True, False
        else:
            if gap and not line_start:
                out[length] = _SPACE
                length += 1
            if gap or line_start:
                quoted = octet == _QUOTE
            in_quotes = quoted and octet == _QUOTE
            line_start, gap = False, False
        out[length] = octet
        length += 1
    return length
