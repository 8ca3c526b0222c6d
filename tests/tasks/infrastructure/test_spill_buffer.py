import tempfile
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from emcore.base.exceptions import InputError
from tasks.infrastructure.spill_buffer import SpillBuffer


def generate_frames():
    return (pd.DataFrame({"x": np.full(100_000, float(index))}) for index in range(20))


def test_batches_beyond_the_budget_are_spilled_and_read_in_order():
    tracemalloc.start()
    buffer = SpillBuffer(generate_frames(), memory_budget_bytes=2_000_000)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes < 3_000_000
    for first_pass, second_pass, expected in zip(buffer(), buffer(), generate_frames(), strict=True):
        assert first_pass.equals(second_pass) and first_pass.equals(expected)


def test_missing_temporary_directory_fails_only_beyond_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    SpillBuffer(generate_frames(), memory_budget_bytes=10**9)
    with pytest.raises(InputError, match="TMPDIR"):
        SpillBuffer(generate_frames(), memory_budget_bytes=0)
