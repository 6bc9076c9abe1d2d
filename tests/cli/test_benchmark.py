import importlib
import itertools
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from qnbmf.annealers import GreedyAnnealer, Recorded
from qnbmf.cli import main
from qnbmf.core import factorize
from qnbmf.datamodules import IrisDataModule
from qnbmf.qubo import QuboBatch
from qnbmf.records import Record
from qnbmf.testing import awkward_batch, brute_force
from qnbmf.workflows.benchmark import results

HELPERS = '''
import dataclasses
import numpy as np
from qnbmf.annealers import Annealer
from qnbmf.qubo import Solution

SEEN = []

@dataclasses.dataclass(frozen=True)
class Guesser(Annealer):
    """The best of some random codes, at a made-up time for each batch."""
    guesses: int = 1
    def __call__(self, batch):
        return dataclasses.replace(super().__call__(batch), seconds=len(batch) * (10 + self.guesses**2 / 100))
    def solve(self, batch):
        SEEN.append((self.guesses, batch))
        codes = np.random.default_rng(batch.seed).integers(2, size=(self.guesses, len(batch), batch.rank))
        return Solution.of(batch, codes[np.argmin([batch.energies(c) for c in codes], axis=0), range(len(batch))])

class Contrary(Annealer):
    """Never optimal: parts are positive, and samples are small."""
    def solve(self, batch):
        return Solution.of(batch, np.ones(batch.correlation.shape))

class Broken(Annealer):
    def solve(self, batch):
        raise RuntimeError("no luck")
'''
DESCENT = {"class_path": "DimodAnnealer", "init_args": {"sampler": "dwave.samplers.SteepestDescentSolver"}}
CONFIG = {"qubos": {"files": ["a.npz"]}, "annealers": {"ours": "AutoAnnealer"}, "count": 8, "tuning": 4, "reads": 10}


@pytest.fixture(autouse=True)
def batch(tmp_path, monkeypatch):
    """The QUBOs of a.npz."""
    (tmp_path / "benchmark_helpers.py").write_text(HELPERS)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("benchmark_helpers")  # A parse that an earlier test left in the cache would not import it.
    rng = np.random.default_rng(0)
    basis, samples = rng.random((5, 9)), 1.5 * rng.random((14, 9))
    qubos = QuboBatch(basis @ basis.T, samples @ basis.T, (samples**2).sum(axis=1))
    np.savez("a.npz", gram=qubos.gram, correlation=qubos.correlation, offset=qubos.offset)
    yield qubos
    sys.modules.pop("benchmark_helpers", None)


@pytest.fixture
def figures(monkeypatch):
    """Keeps the figures by name, and spares the time to save them."""
    kept = {}
    monkeypatch.setattr(results, "save_figure", lambda figure, folder, name: kept.update({name: figure}))
    return kept


def benchmark(*options, **changes):
    Path("config.yaml").write_text(yaml.safe_dump(CONFIG | changes, sort_keys=False))
    main(["benchmark", "config.yaml", "--out", "out", *options])
    return pd.read_csv("out/summary.csv") if Path("out/summary.csv").exists() else None


def recorded(path):
    record = Record(path)
    return record.qubos(record.problems.index)


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_all_annealers_see_the_same_qubos_of_a_fit_and_each_clock_has_its_figure(leap):
    lines = {"ours": "AutoAnnealer", "=descent": DESCENT, "QPU": "DWaveAnnealer"}
    summary = benchmark(qubos={"data": "IrisDataModule", "ranks": [3, 2], "epochs": 2}, annealers=lines, seed=1)
    assert summary[["rank", "annealer", "clock", "qubos", "reads"]].to_numpy().tolist() == [
        [rank, name, clock, 8, 80]
        for rank in (2, 3)
        for name, clock in [("ours", "wall"), ("'=descent", "wall"), ("QPU", "device")]
    ]
    (data := IrisDataModule(seed=1)).setup()
    samples = data.splits["train"][:][0].double().numpy()
    for rank in (2, 3):
        first, *others = (recorded(f"out/records/{name}/rank {rank}.sqlite") for name in lines)
        for other, name in itertools.product(others, ("gram", "correlation", "offset")):
            np.testing.assert_array_equal(getattr(other, name), getattr(first, name))
        basis = factorize(samples.astype(np.float32), rank, epochs=2, seed=1).basis
        rows = Record(f"out/records/ours/rank {rank}.sqlite").problems["sample"].to_numpy(int)
        np.testing.assert_allclose(first.correlation, samples[rows] @ basis.T, rtol=1e-4)
    names = itertools.product(("gap", "success", "time_wall", "time_device"), ("png", "pdf", "svg"))
    assert {path.name for path in Path("out/figures").iterdir()} == set(map(".".join, names))
    wall, device = (Path(f"out/figures/time_{clock}.svg").read_text("utf-8") for clock in ("wall", "device"))
    assert ("ours" in wall, "QPU" in wall, "ours" in device, "QPU" in device) == (True, False, False, True)


def test_the_summary_follows_from_the_reads_and_brute_force(batch, figures):
    lines = {"guess": {"class_path": "benchmark_helpers.Guesser", "init_args": {"guesses": 20}, "reads": 30}}
    guess, contrary = benchmark(annealers=lines | {"never": "benchmark_helpers.Contrary"}).itertuples()
    reads = Record("out/records/guess/a.sqlite").reads
    gaps = reads.energy - brute_force(batch)[reads["sample"].to_numpy(int)]
    p = (gaps < 1e-9).groupby(reads["sample"]).mean()
    assert (guess.reads, guess.success_probability, guess.mean_gap) == pytest.approx((240, p.mean(), gaps.mean()))
    assert guess.tts99 == pytest.approx(np.median(14 * math.log(0.01) / np.log(1 - p)))
    assert (contrary.solved, contrary.tts99) == (0, math.inf)
    axes = figures["time_wall"].axes[0]
    assert axes.lines[0].get_ydata() == pytest.approx([guess.tts99])
    assert axes.lines[-1].get_marker() == "^"
    assert "(s)\nwall clock" in axes.get_ylabel()
    assert legend(figures["time_wall"])[-1].startswith("not solved")


def test_an_effort_is_chosen_on_other_qubos_than_are_reported(batch, figures):
    np.savez("a.npz", gram=batch.gram, correlation=np.tile(batch.correlation, (3, 1)))  # Copies must not cross over.
    line = {"class_path": "benchmark_helpers.Guesser", "effort": {"guesses": [1, 40, 400]}}
    summary = benchmark(annealers={"guess": line}, count=100)
    assert (summary.effort.item(), summary.qubos.item()) == ("guesses=40", 10)
    assert pd.read_csv("out/tuning.csv").chosen.tolist() == [False, True, False]
    reported = set(map(bytes, recorded("out/records/guess/a.sqlite").correlation))
    seen = {guesses: set() for guesses in (1, 40, 400)}
    for guesses, given in sys.modules["benchmark_helpers"].SEEN:
        seen[guesses] |= set(map(bytes, given.correlation))
    assert len(seen[1]) == 4
    assert seen[1] == seen[400] == seen[40] - reported


def test_a_sample_with_missing_cells_gets_a_qubo_of_its_known_cells(figures):
    samples = np.random.default_rng(0).random((9, 6)).astype(np.float32)
    samples[::2, 1] = np.nan
    np.save("x.npy", samples)
    data = {"class_path": "NumpyDataModule", "init_args": {"path": "x.npy", "nan_is_missing": True}}
    benchmark(qubos={"data": data, "ranks": [2]}, count=9)
    basis, code = factorize(samples, 2).basis, np.ones((9, 2))
    errors = np.nansum((samples - code @ basis) ** 2, axis=1)
    np.testing.assert_allclose(recorded("out/records/ours/rank 2.sqlite").energies(code), errors, rtol=1e-4)


def test_the_advice_for_negative_data_can_be_followed(figures):
    samples = np.random.default_rng(0).normal(size=(8, 6))
    np.save("signed.npy", samples)
    qubos = {"data": {"class_path": "NumpyDataModule", "init_args": {"path": "signed.npy"}}, "ranks": [3]}
    with pytest.raises(SystemExit, match="add `signed: true` under `qubos`"):
        benchmark(qubos=qubos)
    assert benchmark(qubos=qubos | {"signed": True}).solved.item() == 1
    posed = recorded("out/records/ours/rank 3.sqlite")
    np.testing.assert_allclose(np.sort(posed.offset), np.sort((samples**2).sum(axis=1)), rtol=1e-5)


def test_qubos_come_from_a_record_by_rank_and_without_their_starts(figures):
    batches = [awkward_batch("plain", rank=rank, rows=3) for rank in (4, 6)]
    for given in batches:
        Recorded(GreedyAnnealer(), record="fit.sqlite")(given.starting_from(np.ones((3, given.rank))))
    assert benchmark(qubos={"record": "fit.sqlite"}).set.tolist() == ["rank 4", "rank 6"]
    np.testing.assert_array_equal((again := recorded("out/records/ours/rank 6.sqlite")).gram, batches[1].gram)
    np.testing.assert_array_equal(again.correlation, batches[1].correlation)
    assert again.start is None


def test_a_file_may_hold_matrices_and_their_optima(figures, capsys):
    matrices = np.random.default_rng(0).normal(size=(4, 5, 5))
    codes = np.array(list(itertools.product((0, 1), repeat=5)))
    optima = np.einsum("ci,qij,cj->qc", codes, matrices, codes).min(axis=1)
    np.save("plain.npy", matrices)
    np.savez("rounded.npz", Q=matrices, optimum=optima.astype(np.float32))
    np.savez("wrong.npz", Q=matrices, optimum=optima + np.array([0, 0, 1, -1]))
    summary = benchmark(qubos={"files": ["plain.npy", "rounded.npz", "wrong.npz"]})
    np.testing.assert_allclose(summary[["proven", "solved", "best_gap"]], [[1, 1, 0], [1, 1, 0], [0.75, 2 / 3, 0.25]])
    np.testing.assert_allclose(pd.read_csv("out/qubos.csv").optimum[:4], optima)
    assert "wrong: 25% of the optima are not proven" in capsys.readouterr().out


def test_dependent_reads_and_a_mocks_times_are_left_out(figures, capsys):
    lines = {
        "distinct": {"class_path": "DimodAnnealer", "init_args": {"sampler": "qnbmf.annealers.QuboSampler"}},
        "QPU": {"class_path": "DWaveAnnealer", "init_args": {"sampler": "tests.annealers.loopback.Chip"}},
    }
    summary = benchmark(annealers=lines)
    assert summary.annealer.tolist() == ["distinct", "QPU (mock)"]
    assert summary.success_probability.isna().tolist() == [True, False]
    assert summary.tts99.isna().all()
    assert (figures.keys(), legend(figures["success"])) == ({"gap", "success"}, ["QPU (mock)"])
    assert "not independent" in capsys.readouterr().out


def test_paid_work_is_estimated_first_kept_within_the_budget_and_bought_once(leap, figures, capsys):
    lines = {"ours": "AutoAnnealer", "QPU": {"class_path": "DWaveAnnealer", "effort": {"chain_strength": [1, 2]}}}
    benchmark("--dry_run", annealers=lines)
    estimate = capsys.readouterr().err
    assert (leap.solved, Path("out").exists()) == ([], False)
    with pytest.raises(SystemExit, match=r"QPU failed on a.*--annealer\.budget"):
        benchmark("--budget=0", annealers=lines)
    assert (leap.solved, pd.read_csv("out/summary.csv").annealer.tolist()) == ([], ["ours"])
    capsys.readouterr()
    first = benchmark("--overwrite", annealers=lines)
    assert capsys.readouterr().err.count("Paid work") == 1
    assert f"16 QUBOs in {(bought := len(leap.solved)):>7} calls" in estimate
    again = benchmark("--overwrite", annealers=lines)
    assert len(leap.solved) == bought
    pd.testing.assert_series_equal(again.iloc[1], first.iloc[1])


def test_one_failure_costs_no_other_result_and_a_result_is_replaced_only_on_request(figures):
    with pytest.raises(SystemExit, match="Broken failed on a: RuntimeError: no luck"):
        benchmark("--annealer", "benchmark_helpers.Broken")
    assert pd.read_csv("out/summary.csv").annealer.tolist() == ["ours"]
    with pytest.raises(SystemExit, match="--overwrite"):
        benchmark()
    with pytest.raises(SystemExit, match="would replace its input"):
        benchmark("--overwrite", qubos={"record": "out/records/ours/a.sqlite"})


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"models": {}}, "qnbmf compare"),
        ({"read": 3}, "no key 'read'"),
        ({"reads": 0}, "reads must be at least 1"),
        ({"count": "all"}, "count must be a whole number"),
        ({"qubos": {"ranks": [2]}}, "exactly one of"),
        ({"qubos": {"data": "IrisDataModule"}}, "ranks must list"),
        ({"qubos": {"data": "IrisDataModule", "rank": 2}}, "no key 'rank'"),
        ({"qubos": {"files": "a.npz"}}, "files must be a list"),
        ({"qubos": {"files": ["config.yaml"]}}, "config.yaml: It is not a .npy"),
        ({"qubos": {"files": ["b.npz"]}}, "b.npz"),
        ({"qubos": {"record": "b.sqlite"}}, "no record at b.sqlite"),
        ({"annealers": {"a": "Nothing"}}, "annealers.a: .*Nothing"),
        ({"annealers": {"a": None}}, "annealers.a: "),
        ({"annealers": {"a": "AutoAnnealer", "A": "AutoAnnealer"}}, "only in case"),
        ({"annealers": {"a": {"class_path": "SimulatedAnnealer", "effort": [1, 2]}}}, "a list for each setting"),
        ({"annealers": {"a": {"class_path": "SimulatedAnnealer", "effort": {"swept": [1]}}}}, "swept"),
        (
            {"annealers": {"a": {"class_path": "SimulatedAnnealer", "effort": {"sweeps": [1, 2]}}}, "tuning": 14},
            "Lower",
        ),
        (
            {"annealers": {"a": {"class_path": "Polished", "init_args": {"annealer": "AmplifyAnnealer"}}}},
            "name that one",
        ),
        ({"annealers": {"a": {"class_path": "DWaveAnnealer", "init_args": {"sampler": {"token": "abc"}}}}}, "token"),
    ],
)
def test_mistakes_end_in_a_message_before_anything_is_written(changes, complaint):
    with pytest.raises(SystemExit, match=complaint):
        benchmark(**changes)
    assert not Path("out").exists()
