import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.checks import first_bad_cell


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("missing", [False, True])
@given(st.lists(st.sampled_from([0, 2.5, -1, 3e38, 1e39, -np.inf, np.nan]), max_size=5))
def test_the_first_bad_cell_is_the_one_that_a_loop_finds(nonnegative, missing, cells):
    bad = [abs(cell) > 3.5e38 or (nonnegative and cell < 0) or (np.isnan(cell) and not missing) for cell in cells]
    found = first_bad_cell(np.array(cells, float)[:, None], nonnegative=nonnegative, missing=missing)
    assert (found and found[0]) == (bad.index(True) if any(bad) else None)
