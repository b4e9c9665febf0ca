"""The lines that `check` prints."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from pipeline.core.errors import No2fillError


@dataclass(frozen=True)
class Finding:
    """A note is something that this run could not decide."""

    state: Literal["ok", "note", "FAIL"]
    topic: str
    words: str

    @classmethod
    def of(cls, holds: object, topic: str, words: str) -> Finding:
        return cls("ok" if holds else "FAIL", topic, words)

    def __str__(self) -> str:
        return f"{self.state:<6}{self.topic:<15}{self.words}"


Findings = Iterator[Finding]


def attempt(topic: str, steps: Callable[[], Findings]) -> Findings:
    """One part's failure is a finding, and the other parts go on."""
    try:
        yield from steps()
    except (No2fillError, OSError) as error:
        yield Finding("FAIL", topic, " ".join(str(error).split()))
