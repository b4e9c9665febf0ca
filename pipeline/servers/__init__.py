"""The embedded PostgreSQL and Prefect servers."""
