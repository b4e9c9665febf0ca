"""Runs the migrations inside the caller's transaction."""

from alembic import context
from sqlalchemy import text

connection = context.config.attributes["connection"]
connection.execute(text("create schema if not exists no2"))
context.configure(connection=connection, version_table_schema="no2")
with context.begin_transaction():
    context.run_migrations()
