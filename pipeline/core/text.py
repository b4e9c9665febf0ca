"""Lays out text, and keeps names from acting on a terminal, a spreadsheet or a database."""

import math
import re
from collections.abc import Sequence
from io import StringIO
from typing import TextIO

# These are the control codes, except for the tab and the line feed, and bytes that are not UTF-8.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def as_spreadsheet_text(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [*(max(map(len, column)) for column in list(zip(*rows, strict=True))[:-1]), 0]
    return ["  ".join(map(str.ljust, row, widths, strict=True)) for row in rows]


def as_percent(share: float) -> str:
    """Only a share of exactly none or all is written as 0% or 100%."""
    text = f"{share:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(text, text) if 0 < share < 1 else text


def signed_percent(percent: float) -> str:
    """A small change keeps a decimal, so that its sign shows on which side of zero it lies."""
    return "" if math.isnan(percent) else f"{percent:+.{int(abs(percent) < 1)}f}%"


class EscapingStream(StringIO):
    """Writes to `unescaped`, with each control code spelt out."""

    def __init__(self, unescaped: TextIO) -> None:
        super().__init__()
        self.unescaped = unescaped

    def write(self, text: str) -> int:
        self.unescaped.write(escape_controls(text))
        return len(text)

    def flush(self) -> None:
        # A library may keep this stream, and flush it after `unescaped` has been closed.
        if not self.unescaped.closed:
            self.unescaped.flush()


def unescaped(stream: TextIO) -> TextIO:
    """Gives the stream for output that has control codes of its own, such as a progress bar."""
    return stream.unescaped if isinstance(stream, EscapingStream) else stream
