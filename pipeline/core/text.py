"""Keeps names and headers from acting on a terminal or a database."""

import re
from io import StringIO
from typing import TextIO

# These are the control codes, except for the tab and the line feed, and bytes that are not UTF-8.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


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
