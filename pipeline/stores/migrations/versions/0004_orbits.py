"""Orbits, processor versions and crops, which TROPOMI has."""

from pipeline.stores.sql_scripts import run_beside

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    run_beside(__file__)
