"""Watches the home's health, and tidies the Prefect UI."""

from pathlib import Path

from prefect import flow, get_run_logger

from flows import runs
from flows.notifying import notify
from pipeline.errors import SettingsError
from pipeline.health import alerts


@flow(persist_result=False, flow_run_name="watchdog")
def watchdog(home: Path, spare_block: str | None = None) -> str:
    """Alert once when the home turns stale or degraded, and once when that clears.

    `spare_block` is the one to use while the settings cannot be read.
    """
    try:
        opened = runs.begin(home)
    except SettingsError:
        return _announce(home, spare_block)
    try:
        return _announce(home, opened.settings.alert_block)
    finally:
        runs.prune(opened)


def _announce(home: Path, block: str | None) -> str:
    def send(subject: str, body: str) -> None:
        runs.name_run(subject.removeprefix("no2fill "))
        get_run_logger().warning("%s\n%s", subject, body)
        if block:
            notify(block, subject, body)

    if (subject := alerts.announce(home, block or "log", send)) is None:
        runs.name_run(runs.IDLE)
    return subject or runs.IDLE
