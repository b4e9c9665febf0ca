"""The order of `check`, and the part of it that needs Prefect."""

from pathlib import Path

from flows.connect import connecting
from pipeline.core.findings import Finding, Findings, attempt
from pipeline.home.folder import Home
from pipeline.home.inputs import Options
from pipeline.operate.check import account, contents, database, device, disk, storage
from pipeline.read.labels import GOME2


def findings(home: Home, file: Path | None, options: Options) -> Findings:
    yield Finding("ok", "home", f"{home.path}: {home.grid}")
    with home.scratch() as folder:
        newest, held = folder / "newest.zip", home.record.contents
        if held and GOME2 not in held.instrument:
            yield Finding("note", "credentials", f"a home of {held.instrument} needs no account")
        else:
            yield from attempt("credentials", lambda: account(home, newest))
        yield from attempt("database", lambda: database(home))
        yield from attempt("storage", lambda: storage(home))
        yield from attempt("disk", lambda: disk(home))
        yield from attempt("device", lambda: device(home))
        yield from attempt("alert", lambda: _test_alert(home))
        if home.settings.dask_url:
            yield from attempt("cluster", lambda: _cluster(home))
        if file or newest.exists():
            yield from attempt("file", lambda: contents(home, file or newest, options))
        else:
            yield Finding("note", "file", "no granule could be had; name one to have it examined")


def _test_alert(home: Home) -> Findings:
    with connecting(home) as access:
        from flows.watchdog import notify  # noqa: PLC0415
    where = f"{access.ui_url}; {access.how_to_log_in}" if access else "at PREFECT_API_URL"
    yield Finding("ok", "Prefect", where)
    if block := home.settings.alert_block:
        notify(block, "no2fill test alert", f"`no2fill check` was run for {home.path}.")
        yield Finding("ok", "alert", f"a test alert went to {block}; see that it arrived")
    else:
        yield Finding("note", "alert", "alert_block is not set, so alerts reach only the log")


def _cluster(home: Home) -> Findings:
    from flows.cluster import open_cluster  # noqa: PLC0415

    with open_cluster(home) as cluster:
        yield Finding("ok", "cluster", f"it takes {cluster.size} batches at once")
