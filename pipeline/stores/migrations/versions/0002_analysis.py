"""Areas, periods, zones, layers and the daily skill."""

from pipeline.stores.sql_scripts import run_beside

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_beside(__file__)
