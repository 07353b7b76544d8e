import gc
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("NUMBA_NUM_THREADS", "1")  # processes share the cores. Tests of threads ask for them
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest  # noqa: E402
from hypothesis import Phase, settings  # noqa: E402

# Shrinking a failure can compile thousands of models.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=[Phase.explicit, Phase.generate]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Or the collector would go through all that has been imported, every few tests."""
    gc.set_threshold(20_000)


@pytest.fixture
def without_pixels(monkeypatch):
    """Pictures are built, and must hold data, but are not rendered, which takes most of a report's time."""

    def savefig(figure, *_, **__):
        assert any(axes.has_data() for axes in figure.axes)

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", savefig)
