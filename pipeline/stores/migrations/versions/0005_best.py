"""The best estimate of every cell, each day's history, and errors of means by instrument."""

from pathlib import Path

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for script in sorted(Path(__file__).with_suffix("").glob("*.sql")):
        op.get_bind().exec_driver_sql(
            script.read_text("utf-8"), execution_options={"no_parameters": True}
        )
