import errno
import time

import numba
import numpy as np
import pytest
from numba.core import caching, event

from qnbmf import progress
from qnbmf.annealers import Annealer
from qnbmf.annealers.kernels.running import kernel, over_rows
from qnbmf.qubo import QuboBatch, Solution


def new_kernel():
    """Return the same kernel as a new process would have it."""

    @kernel
    def numbering(first, end, stop, out):
        for row in range(first, end):
            out[row] = row

    return numbering


def run(function):
    out = np.zeros(3)
    over_rows(function, 3, lambda: (out,), 1e-9, 1e-9)
    assert out.tolist() == [0, 1, 2]
    return "loaded" if function.stats.cache_hits else "compiled"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_a_truncated_cache_is_compiled_again_and_mended(tmp_path, suffix, fraction):
    run(new_kernel())
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    assert [run(new_kernel()), run(new_kernel())] == ["compiled", "loaded"]


def test_a_full_disk_costs_only_the_time_to_compile(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert [run(new_kernel()), run(new_kernel())] == ["compiled", "compiled"]


def test_compiling_is_shown_as_progress_and_left_out_of_an_annealers_time(monkeypatch):
    now, labels = [0.0], []

    class Slow(event.Listener):
        def on_start(self, compilation):
            now[0] += 100
            labels.append(progress.current())

        def on_end(self, compilation):
            pass

    class Compiling(Annealer):
        def solve(self, batch):
            run(new_kernel())
            now[0] += 1
            return Solution.of(batch, [[0]])

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    with event.install_listener("numba:compile", Slow()):
        solution = Compiling()(QuboBatch([[1]], [[0]]))
    assert solution.seconds == pytest.approx(1)
    assert (set(labels), progress.current()) == ({"Compiling the numbering kernel"}, None)
