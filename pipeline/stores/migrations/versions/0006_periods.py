"""Means over any set of days, sums of whole months, and each day's overpass time."""

from pipeline.stores.sql_scripts import run_beside

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    run_beside(__file__)
