import json

import pytest


@pytest.fixture
def in_one_process(monkeypatch):
    """Trainings run in the test's own process, which has loaded torch and holds its patches."""

    def run_all(jobs, out, identity):
        out.mkdir(exist_ok=True)
        return {name: json.loads(json.dumps(job(out))) for name, job in jobs.items()}

    for module in ("leaves", "aerial"):
        monkeypatch.setattr(f"benchmarks.{module}.run_all", run_all)
