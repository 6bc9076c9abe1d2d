import sqlite3
from pathlib import Path

import dimod
import numpy as np
import pytest
from dwave.embedding import unembed_sampleset
from dwave.samplers import SimulatedAnnealingSampler
from dwave.system import EmbeddingComposite

from qnbmf.annealers import (
    AmplifyAnnealer,
    Audited,
    DimodAnnealer,
    DWaveAnnealer,
    ExactSolver,
    GreedyAnnealer,
    Polished,
    Recorded,
    SimulatedAnnealer,
    to_bqms,
)
from qnbmf.errors import DryRun, InputError, QnbmfError
from qnbmf.qubo import QuboBatch
from qnbmf.records import Record
from qnbmf.testing import awkward_batch
from tests.annealers.loopback import TOKEN, Chip, LocalClient, gauge_invariant


@gauge_invariant
def noise(bqm, parameters):
    """Random spins, so that many chains break."""
    return dimod.RandomSampler().sample(bqm, num_reads=parameters["num_reads"], seed=len(bqm))


def table(sampleset, variables):
    columns = [sampleset.variables.index(variable) for variable in variables]
    return sampleset.record.sample[:, columns]


@pytest.mark.parametrize("transforms", [0, 2])
def test_reads_equal_what_the_server_sent(leap, transforms):
    leap.sample, plain = noise, awkward_batch("missing cells", rank=14, rows=3)
    batch = QuboBatch(plain.gram, plain.correlation, plain.offset, indices=[70, 5, 9])
    solution = DWaveAnnealer(leap.sampler(), reads=6, spin_reversal_transforms=transforms)(batch)
    record = Record("calls.sqlite")
    assert sorted(record.calls.job) == sorted(leap.sent)
    for call in record.calls.itertuples():
        raw, sent = record.raw_sampleset(call.Index), leap.sent[call.job]
        np.testing.assert_array_equal(table(raw, sent.variables), sent.record.sample)
        np.testing.assert_array_equal(raw.record.energy, sent.record.energy)
        assert call.timing == leap.jobs[call.job]["answer"]["timing"]
        assert call.parameters == {"num_reads": 6 // max(1, transforms)}
    assert record.problems["sample"].tolist() == [70, 5, 9]
    for problem, bqm in zip(record.problems.index, to_bqms(batch), strict=True):
        assert record.bqm(problem) == bqm
        for call, placed in record.sampleset(problem).info["calls"].items():
            check_reads(
                record.reads.query("problem == @problem and call == @call"),
                leap.sent[record.calls.job[call]],
                bqm,
                **placed,
            )
    np.testing.assert_allclose(record.reads.groupby("row").energy.min(), solution.energies)
    assert 0 < record.reads.chain_breaks.mean() == pytest.approx(solution.means["chain_breaks"])


def check_reads(reads, sent, bqm, embedding, flipped):
    """Compare with what Ocean makes of the server's spins. It settles a tie in its own way."""
    spins = sent.copy()
    spins.record.sample[:, [sent.variables.index(qubit) for qubit in flipped]] *= -1
    ocean = unembed_sampleset(spins, embedding, bqm.change_vartype("SPIN", False), chain_break_fraction=True)
    votes = np.array([table(spins, chain).mean(axis=1) for chain in embedding.values()]).T
    codes, broken = (np.array([list(map(int, text)) for text in reads[name]]) for name in ("code", "broken"))
    np.testing.assert_array_equal(codes[votes != 0], (table(ocean, range(len(bqm))) > 0)[votes != 0])
    np.testing.assert_array_equal(broken, np.abs(votes) < 1)
    np.testing.assert_allclose(reads.chain_breaks, ocean.record.chain_break_fraction)
    np.testing.assert_allclose(reads.energy, bqm.energies((codes, range(len(bqm)))))


def test_the_solver_and_its_working_graph_are_kept_and_no_token(leap):
    sampler = leap.sampler()
    DWaveAnnealer(sampler, parameters={"label": f"by {TOKEN}"})(awkward_batch("plain"))
    record = Record("calls.sqlite")
    (setup,) = record.annealers.values()
    assert sampler.solver.name in setup.solver
    assert (setup.qubits, setup.couplers) == (sampler.nodelist, list(map(list, sampler.edgelist)))
    assert setup.settings["parameters"] == {"label": "by [token]"}
    assert TOKEN not in f"{setup}{record.calls.to_dict()}"
    assert not [path for path in Path().rglob("*.sqlite") if TOKEN.encode() in path.read_bytes()]


def test_a_repeated_run_gets_the_same_record_from_the_cache_and_nothing_twice(leap):
    for name in ("first", "first", "second"):
        DWaveAnnealer(leap.sampler(), record=name)(awkward_batch("plain", rank=20))
    first, second = Record("first"), Record("second")
    assert len(first.calls) == len(leap.solved) == 4
    assert first.reads.equals(second.reads)
    assert (first.calls.cached.any(), second.calls.cached.all()) == (False, True)


def test_composites_and_amplify_are_recorded_apart_in_one_file(leap):
    batch = awkward_batch("plain", rows=2)
    for annealer in (DimodAnnealer(EmbeddingComposite(leap.sampler())), AmplifyAnnealer(LocalClient())):
        annealer(batch)
    record = Record("calls.sqlite")
    assert record.problems.groupby("annealer").reads.sum().to_dict() == {"DimodAnnealer": 20, "AmplifyAnnealer": 2}
    assert sorted(record.calls.job.dropna()) == sorted(leap.sent)
    ((call, placed),) = record.sampleset(record.problems.index[0]).info["calls"].items()
    assert set().union(*placed["embedding"].values()) == set(leap.sent[record.calls.job[call]].variables)


def test_a_local_sampler_keeps_its_reads_on_request():
    batch, sampler = awkward_batch("plain", rows=2), dimod.TrackingComposite(SimulatedAnnealingSampler())
    DimodAnnealer(sampler)(batch)
    assert not list(Path().iterdir())
    for _ in range(2):
        DimodAnnealer(sampler, 7, {"num_sweeps": 1}, record=True)(batch)
    record = Record("calls.sqlite")
    for problem, sent in zip(record.problems.index, sampler.outputs[-2:], strict=True):
        np.testing.assert_array_equal(table(record.sampleset(problem), range(5)), table(sent, range(5)))
        np.testing.assert_allclose(record.sampleset(problem).record.energy, sent.record.energy)


def test_each_run_of_a_recorded_annealer_is_a_read():
    batch, rough = awkward_batch("indefinite", rank=30), DimodAnnealer("dimod.RandomSampler", 1)
    solution = Recorded(rough, reads=5, record="own.sqlite")(batch)
    reads = Record("own.sqlite").reads.groupby("row")
    assert reads.code.nunique().tolist() == [5] * 4
    np.testing.assert_allclose(reads.energy.first(), rough(batch).energies)
    np.testing.assert_allclose(reads.energy.min(), solution.energies)
    with pytest.raises(InputError, match="keeps a record by itself"):
        Recorded(Polished(DWaveAnnealer()))


@pytest.mark.parametrize("wrapper", [Audited, Polished, Recorded])
@pytest.mark.parametrize(
    "inner", [ExactSolver(), GreedyAnnealer(), SimulatedAnnealer(), DimodAnnealer("dimod.RandomSampler")]
)
def test_a_wrapper_is_never_worse_only_if_its_annealer_is(wrapper, inner):
    assert wrapper(inner).never_worse is inner.never_worse


def test_no_record_is_left_by_a_dry_run_or_when_none_is_wanted():
    with pytest.raises(DryRun):
        DWaveAnnealer(Chip(), dry_run=True)(awkward_batch("plain"))
    DWaveAnnealer(Chip(), record=False)(awkward_batch("plain"))
    assert not list(Path().glob("*.sqlite"))


@pytest.mark.parametrize("kind", ["text", "database", "folder"])
def test_another_file_is_never_written_to_and_nothing_is_bought(kind):
    path, sampler = Path("mine"), Chip()
    if kind == "database":
        sqlite3.connect(path).executescript("CREATE TABLE calls (number)")
    elif kind == "text":
        path.write_text("a,b\n1,2\n" * 50, "utf-8")
    else:
        path.mkdir()
    before = path.is_file() and path.read_bytes()
    with pytest.raises(QnbmfError, match=r"mine.*Set `record` to another file"):
        DWaveAnnealer(sampler, record="mine")(awkward_batch("plain"))
    with pytest.raises(QnbmfError, match="mine"):
        Record(path)
    assert not sampler.calls
    assert before == (path.is_file() and path.read_bytes())


def test_a_later_format_is_refused():
    Recorded(GreedyAnnealer())(awkward_batch("plain"))
    sqlite3.connect("calls.sqlite").executescript("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="has format 2"):
        Record("calls.sqlite")
