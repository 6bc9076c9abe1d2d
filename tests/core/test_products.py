import numpy as np
import pytest
import torch

from qnbmf.core.products import add_sums, correlate


@pytest.mark.parametrize("density", [0, 0.1, 1])
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("samples", "rank"), [(0, 3), (5, 1), (1501, 19)])
def test_products_match_numpy(samples, rank, density, threads):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(samples, 777)) * (rng.random((samples, 777)) < density)).astype(np.float32)
    basis, codes, exact = rng.random((rank, 777)), rng.random((samples, rank)), rows.astype(float)
    cross, squares = torch.ones(rank, 777).double(), torch.ones(777).double()
    torch.set_num_threads(threads)
    found = correlate(torch.from_numpy(rows), torch.from_numpy(basis))
    add_sums(cross, squares, torch.from_numpy(rows), torch.from_numpy(codes))
    expected = [exact @ basis.T, (exact**2).sum(axis=1), 1 + codes.T @ exact, 1 + (exact**2).sum(axis=0)]
    for ours, theirs in zip([*found, cross, squares], expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)
