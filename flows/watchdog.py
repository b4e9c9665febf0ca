"""Watches the home's health, and tidies the Prefect UI."""

from pathlib import Path

from prefect import flow, get_run_logger

from flows import runs
from flows.notifying import notify
from pipeline.health import alerts


@flow(persist_result=False)
def watchdog(home: Path) -> str:
    """Alert once when the home turns stale or degraded, and once when that clears."""
    opened = runs.begin(home)

    def send(subject: str, body: str) -> None:
        runs.name_run(subject.removeprefix("no2fill "))
        get_run_logger().warning("%s\n%s", subject, body)
        if opened.settings.alert_block:
            notify(opened.settings.alert_block, subject, body)

    try:
        if (subject := alerts.announce(opened, send)) is None:
            runs.name_run(runs.IDLE)
    finally:
        runs.prune(opened)
    return subject or runs.IDLE
