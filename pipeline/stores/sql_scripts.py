"""Runs the SQL that a database revision consists of."""

from pathlib import Path

from alembic import op


def run_beside(revision_file: str) -> None:
    """Runs the .sql file that is named like the revision, or those in such a folder, in order."""
    path = Path(revision_file).with_suffix("")
    for script in sorted(path.glob("*.sql")) or [path.with_suffix(".sql")]:
        op.get_bind().exec_driver_sql(
            script.read_text("utf-8"), execution_options={"no_parameters": True}
        )
