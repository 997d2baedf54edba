"""Every recipe and experiment still gives its saved outputs on the tiny model."""

import json

import numpy as np
import pytest
from scripts.pinned_outputs import CASES, PINNED


@pytest.mark.parametrize("name", CASES)
def test_outputs_match_the_pinned_values(name, tmp_path):
    expected = json.loads((PINNED / f"{name}.json").read_text())
    actual = CASES[name](tmp_path / "output")
    assert {table: set(columns) for table, columns in actual.items()} == {t: set(c) for t, c in expected.items()}
    for table, columns in expected.items():
        for column, values in columns.items():
            values = np.array(values, float)
            tolerance = 2e-3 * np.abs(np.nan_to_num(values)).max(initial=0) + 1e-7
            np.testing.assert_allclose(
                np.array(actual[table][column], float), values, rtol=0, atol=tolerance, err_msg=f"{table}: {column}"
            )
