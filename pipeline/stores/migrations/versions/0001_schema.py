"""The tables and functions of schema no2."""

from pipeline.stores.sql_scripts import run_beside

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_beside(__file__)
