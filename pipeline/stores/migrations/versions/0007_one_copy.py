"""Each map is stored once, as blocks, and its rasters are made when they are asked for."""

from pipeline.stores.sql_scripts import run_beside

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    run_beside(__file__)
