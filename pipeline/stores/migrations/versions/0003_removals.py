"""Removed inputs, curved and wrapping shapes, and limits on the read-only role."""

from pipeline.stores.sql_scripts import run_beside

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_beside(__file__)
