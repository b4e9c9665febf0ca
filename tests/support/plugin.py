"""The set-up that every test shares, even where only `models` can be imported."""

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def small_steps(monkeypatch):
    """Training takes 4 tiles for a step in place of 20, and a tenth of the masks."""
    monkeypatch.setattr("models.paper.masks._TILES_LOOKED_AT", 800)
    monkeypatch.setattr("models.history.examples._CELLS_PER_STEP", 4 * 64**2)
