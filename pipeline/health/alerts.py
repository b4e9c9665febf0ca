"""One alert when a concern arises, and one when it clears."""

import json
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from pipeline import days
from pipeline.files import write_text
from pipeline.health import failures
from pipeline.health.concerns import POLLING, STALE
from pipeline.health.status import Status
from pipeline.home import Home

_CATCHING_UP = timedelta(hours=1)


def announce(place: Path, channel: str, send: Callable[[str, str], None]) -> str | None:
    """`send` takes a subject and a body. If it fails, the next call tries again.

    Returns the subject, if there was news.
    """
    home = Home.existing(place)
    # For each channel, so that one which is set up later hears of what still stands.
    path = home.servers / "alerts" / f"{channel.replace('/', '.')}.json"
    with home.lock("alerts"):
        before: dict[str, str] = json.loads(path.read_bytes()) if path.exists() else {}
        standing = _standing(home, Status.of(place), before)
        raised = {key: words for key, words in standing.items() if key not in before}
        cleared = [key for key in before if key not in standing]
        if not raised and not cleared:
            return None
        subject = f"no2fill {'alert' if raised else 'cleared'}: {', '.join(raised or cleared)}"
        lines = [
            *raised.values(),
            *(f"Cleared: {key}." for key in cleared),
            *(f"Still so: {words}" for key, words in standing.items() if key not in raised),
            f"Home: {home.path}",
        ]
        send(subject, "\n".join(lines))
        write_text(path, json.dumps(standing))
    return subject


def _standing(home: Home, status: Status, before: dict[str, str]) -> dict[str, str]:
    found = dict(status.concerns)
    if status.holdings is None:
        # What cannot be seen has not cleared.
        return before | found
    started = failures.running_since(home, "poll")
    progress = started and max(started, status.holdings.last_input_at or started)
    is_catching_up = progress is not None and days.now() - progress < _CATCHING_UP
    excused = {STALE, POLLING} if is_catching_up else set()
    # Polls that fail are also polls that are not complete, and one alert says both.
    excused |= {POLLING} if "failing poll" in found else set()
    return {key: words for key, words in found.items() if key in before or key not in excused}
