import os
from pathlib import Path

import pytest
from hypothesis import settings

import trompe  # noqa: F401  (switches off the dependencies' telemetry before a test imports them)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real annotations, photographs and detectors (see CONTRIBUTING.md)."""
    folder = os.environ.get("TROMPE_TEST_DATA")
    if not folder:
        pytest.skip("TROMPE_TEST_DATA is not set")
    return Path(folder)
