"""How often each scheduled flow has failed in a row. Kept in files, which outlive any server."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from models.errors import ModelError
from pipeline import days
from pipeline.errors import No2fillError
from pipeline.files import write_text
from pipeline.home import Home


class Streak(BaseModel):
    failures: int = 0
    last_cause: str = ""
    running_since: datetime | None = None


def streaks(home: Home) -> dict[str, Streak]:
    found = {path.stem: _read(path) for path in sorted(_folder(home).glob("[!.]*.json"))}
    return {name: streak for name, streak in found.items() if streak.failures}


def running_since(home: Home, flow: str) -> datetime | None:
    """A run that was killed counts as running until the next one."""
    return _read(_folder(home) / f"{flow}.json").running_since


@contextmanager
def counted(home: Home, flow: str) -> Iterator[None]:
    path = _folder(home) / f"{flow}.json"
    streak = _read(path)
    if streak.running_since:
        streak = Streak(failures=streak.failures + 1, last_cause="the run was killed")
    write_text(path, streak.model_copy(update={"running_since": days.now()}).model_dump_json())
    try:
        yield
    except Exception as error:
        # Only this project's own messages are known to hold no secret.
        is_own = isinstance(error, No2fillError | ModelError | OSError)
        cause = str(error).partition("\n")[0] if is_own else type(error).__name__
        write_text(path, Streak(failures=streak.failures + 1, last_cause=cause).model_dump_json())
        raise
    forget(home, flow)


def forget(home: Home, flow: str) -> None:
    (_folder(home) / f"{flow}.json").unlink(missing_ok=True)


def _read(path: Path) -> Streak:
    with suppress(FileNotFoundError, ValidationError):
        return Streak.model_validate_json(path.read_bytes())
    return Streak()


def _folder(home: Home) -> Path:
    return home.servers / "failures"
