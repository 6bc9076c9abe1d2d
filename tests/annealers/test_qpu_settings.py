"""Schedules, embeddings, spin-reversal transforms and further parameters, as they reach the service."""

import dimod
import networkx
import numpy as np
import pytest
from dwave.preprocessing import SpinReversalTransformComposite
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.annealers import DWaveAnnealer
from qnbmf.annealers.leap.cliques import Chip as Cliques
from qnbmf.annealers.leap.packing import pack
from qnbmf.errors import InputError
from qnbmf.qubo import QuboBatch
from qnbmf.records import Record
from qnbmf.testing import awkward_batch, brute_force
from tests.annealers.loopback import Chip
from tests.annealers.test_qpu import planted

PAUSE, BACK = [[0, 0], [10, 0.4], [60, 0.4], [70, 1]], [[0, 1], [5, 0.3], [10, 1]]


def test_a_schedule_serves_the_anneals_of_its_direction_and_is_paid_for(leap):
    codes, batch = planted(2, 4)
    forward = DWaveAnnealer(leap.sampler(), anneal_schedule=[tuple(point) for point in PAUSE])
    reverse = DWaveAnnealer(leap.sampler(), anneal_schedule=np.array(BACK), reverse="previous")
    for annealer, problem in ((forward, batch), (reverse, batch.starting_from(codes)), (reverse, batch)):
        annealer(problem)
    assert [job["params"].get("anneal_schedule") for job in leap.solved] == [PAUSE, BACK, None]
    assert forward.cost(2, 4).seconds - DWaveAnnealer(leap.sampler()).cost(2, 4).seconds == pytest.approx(50 * 50e-6)


def test_further_parameters_are_sent_paid_for_and_part_of_the_key(leap):
    usual, slow = (DWaveAnnealer(leap.sampler(), parameters=one) for one in ({}, {"readout_thermalization": 100}))
    for annealer in (usual, slow, slow):
        annealer(planted(2, 4)[1])
    assert [job["params"] for job in leap.solved] == [
        {"num_reads": 50},
        {"num_reads": 50, "readout_thermalization": 100},
    ]
    assert slow.cost(2, 4).seconds - usual.cost(2, 4).seconds == pytest.approx(50 * 100e-6)


def test_own_embeddings_are_used_in_turn(leap):
    found = Cliques(leap.sampler()).cliques(6, 5)
    own = [{str(variable): chain for variable, chain in enumerate(clique.chains[::-1])} for clique in found[3:]]
    batch = awkward_batch("plain", rank=5, rows=3)
    np.testing.assert_allclose(
        DWaveAnnealer(leap.sampler(), embeddings=own, in_flight=1)(batch).energies, brute_force(batch)
    )
    qubits = [{qubit for variable in "01234" for qubit in embedding[variable]} for embedding in own]
    assert [set(bqm.variables) for bqm in leap.models.values()] == [qubits[0] | qubits[1], qubits[0]]


def test_an_embedding_needs_only_the_couplers_that_the_qubos_use():
    sampler = Chip()
    graph = sampler.to_networkx_graph()
    path = networkx.shortest_path(graph, min(graph), max(graph))[:3]
    annealer = DWaveAnnealer(sampler, embeddings={variable: [qubit] for variable, qubit in enumerate(path)})
    line = QuboBatch([[2, 1, 0], [1, 2, 1], [0, 1, 2]], [[2, 1, 2]])
    assert annealer(line).codes.tolist() == [[1, 0, 1]]
    with pytest.raises(InputError, match="couples the variables 0 and 2"):
        annealer(QuboBatch(np.ones((3, 3)), [[2, 1, 2]]))
    assert len(sampler.calls) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"anneal_schedule": [[0, 0], [5, 0.5]]}, "ends at 1"),
        ({"anneal_schedule": [0, 1]}, "must be points"),
        ({"anneal_schedule": [[0, 0], [0.01, 0.9], [20, 1]]}, "slope"),
        ({"anneal_schedule": [[0, 0], [9000, 1]]}, "not 9000"),
        ({"anneal_schedule": [[time, time / 20] for time in range(21)]}, "between 2 and 12 points"),
        ({"anneal_schedule": BACK}, "Set `reverse`"),
        ({"anneal_schedule": PAUSE, "anneal_microseconds": 5}, "neither"),
        ({"parameters": {"readout_thermalisation": 5}}, "not take readout_thermalisation.*readout_thermalization"),
        ({"parameters": {"programming_thermalization": 1e6}}, "from 0 to 10000"),
        ({"parameters": {"num_reads": 5}}, "`reads`"),
        ({"parameters": {"h_gain_schedule": [[0, 1], [30, 0]]}}, "ends at 30.* at 20"),
        ({"parameters": {"h_gain_schedule": [[0, 1], [10, 0]]}}, "ends at 10.* at 20"),
        (
            {"parameters": {"h_gain_schedule": [[0, 1], [30, 0]]}, "reverse": "previous", "anneal_microseconds": 20},
            "at 20.*both the forward and the reverse",
        ),
        ({"parameters": {"h_gain_schedule": [[0, 1], [20, 0]]}, "reverse": "previous"}, "ends at 20.* at 30"),
        ({"parameters": {"h_gain_schedule": [[1, 1], [20, 0]]}}, "rise from 0"),
        ({"parameters": {"h_gain_schedule": [[0, 9], [20, 0]]}}, "gain from -3 to 3, not 9"),
        ({"parameters": {"h_gain_schedule": [[time, 1] for time in range(21)]}}, "at most 20 points"),
        ({"parameters": {"fast_anneal": True}}, "no biases"),
        ({"parameters": {"flux_biases": [0.0] * 5}}, "144 numbers.*length is 5"),
        ({"parameters": {"flux_biases": [0.0] * 144, "auto_scale": True}}, "together with auto_scale"),
        ({"parameters": {"anneal_offsets": [0.0] * 145}}, "144 numbers"),
        ({"parameters": {"answer_mode": "sorted"}}, "histogram"),
        ({"parameters": {"readout_thermalization": np.int64(20_000)}}, "from 0 to 10000"),
        ({"spin_reversal_transforms": 51}, "number of reads"),
        ({"embeddings": [[4, 5]]}, "must be mappings"),
        ({"embeddings": [{0: [6], 1: [999]}]}, "999, which is no working qubit"),
        ({"embeddings": [{0: [6], 1: [7]}, {0: [7], 1: [8]}]}, "qubit 7, which is already in use"),
        ({"embeddings": [{0: [6, 60], 1: [7]}]}, "not connected"),
        ({"embeddings": [{0: [6]}]}, "no chain for variable 1"),
    ],
)
def test_what_the_solver_cannot_run_is_refused_before_any_call(settings, message):
    sampler = Chip()
    with pytest.raises(InputError, match=message):
        DWaveAnnealer(sampler, **settings)(planted(1, 2)[1])
    assert not sampler.calls


def test_an_anneal_offset_must_lie_in_its_qubits_range():
    sampler = Chip(properties={"anneal_offset_ranges": [[-0.5, 0.5]] * 143 + [[-0.1, 0.1]]})
    with pytest.raises(InputError, match=r"Qubit 143 .* not 0\.2"):
        DWaveAnnealer(sampler, parameters={"anneal_offsets": [0.2] * 144})(planted(1, 2)[1])


@pytest.mark.parametrize(
    "settings",
    [{"anneal_microseconds": 30}, {"reverse": "relaxation"}, {"reverse": "previous"}],
)
def test_a_gain_schedule_that_ends_with_every_anneal_is_sent(leap, settings):
    gains = [[0, 0], [30, 1]]
    DWaveAnnealer(leap.sampler(), parameters={"h_gain_schedule": gains}, **settings)(planted(1, 2)[1])
    assert [job["params"]["h_gain_schedule"] for job in leap.solved] == [gains]


def test_a_composite_that_changes_reads_is_refused():
    with pytest.raises(InputError, match="TruncateComposite would change the reads"):
        DWaveAnnealer(dimod.TruncateComposite(Chip(), 3))(planted(1, 2)[1])


@given(st.integers(0, 1000))
def test_a_transform_is_that_of_dimod_up_to_scale(seed):
    batch, cliques = awkward_batch("indefinite", 7, 1, seed), Cliques(Chip()).cliques(7, 1)
    flipped = [qubit for qubit in cliques[0].qubits if np.random.default_rng([seed, qubit]).random() < 0.5]
    (plain, _), (transformed, _) = (pack(batch, cliques, [one], 2.0, {"j_range": (-1, 1)}) for one in ([], flipped))
    for qubit in flipped:
        plain.flip_variable(qubit)
    assert transformed.is_almost_equal(plain)


def echo(bqm, parameters):
    """Answers with the initial state."""
    return dimod.SampleSet.from_samples_bqm({q: parameters["initial_state"][q] for q in bqm.variables}, bqm)


@pytest.mark.parametrize(("wrap", "transforms"), [(lambda qpu: qpu, 3), (SpinReversalTransformComposite, 0)])
def test_under_transforms_a_reverse_anneal_starts_from_the_flipped_codes(leap, wrap, transforms):
    leap.sample, (codes, batch) = echo, planted(3, 9)
    annealer = DWaveAnnealer(wrap(leap.sampler()), reverse="previous", spin_reversal_transforms=transforms)
    solution = annealer(batch.starting_from(1 - codes))
    np.testing.assert_array_equal(solution.codes, 1 - codes)
    assert solution.means["chain_breaks"] == 0
    assert len({tuple(job["params"]["initial_state"]) for job in leap.solved}) == max(1, transforms)
    assert sum(job["params"]["num_reads"] for job in leap.solved) == 50


def test_transforms_flip_flux_biases_with_the_fields(leap):
    biases = [1e-5] * leap.solver["properties"]["num_qubits"]
    batch = awkward_batch("plain", rows=1)
    solution = DWaveAnnealer(leap.sampler(), spin_reversal_transforms=1, parameters={"flux_biases": biases})(batch)
    np.testing.assert_allclose(solution.energies, brute_force(batch))
    record = Record("calls.sqlite")
    (placed,) = record.sampleset(record.problems.index[0]).info["calls"].values()
    assert (
        np.flatnonzero(np.less(leap.solved[0]["params"]["flux_biases"], 0)).tolist() == sorted(placed["flipped"]) != []
    )
