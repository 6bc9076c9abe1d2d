import re

import numpy as np
import pandas as pd
import pytest

from qnbmf.cli import main


@pytest.mark.parametrize("missing", [0, 0.1])
def test_values_near_the_largest_float32_put_no_infinity_in_the_result(tmp_path, capsys, missing):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((60, 5)) < missing, np.nan, 2e38 * rng.random((60, 5)))
    pd.DataFrame(values, columns=list("abcde")).to_csv(tmp_path / "huge.csv", index=False)
    main(["factorize", str(tmp_path / "huge.csv"), "--rank", "2", "--epochs", "2", "--out", str(tmp_path / "out")])
    texts = [path.read_text("utf-8") for path in (tmp_path / "out").iterdir() if path.suffix in {".html", ".csv"}]
    assert not re.search(r"\b(inf|nan)\b", " ".join([capsys.readouterr().out, *texts]))
