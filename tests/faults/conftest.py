"""`--fault-rounds` sets how often each fault is tried, and `--fault-seed` when it strikes."""

import random

import pytest


@pytest.fixture
def rounds(request):
    """A random generator for each."""
    seed, count = (request.config.getoption(x) for x in ("fault_seed", "fault_rounds"))
    return [random.Random(f"{seed} {request.node.name} {n}") for n in range(count)]


@pytest.fixture
def only_long(rounds):
    if not rounds[1:]:
        pytest.skip("left to `make faults`")
