"""The best estimate of every cell, each day's history, and errors of means by instrument."""

from pipeline.stores.sql_scripts import run_beside

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    run_beside(__file__)
