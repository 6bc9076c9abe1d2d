"""Which settings share the answers in a cache."""

import functools

import dimod
import numpy as np
import pytest
from dwave.embedding.chain_breaks import MinimizeEnergy, majority_vote, weighted_random
from dwave.embedding.chain_strength import uniform_torque_compensation
from dwave.system import CutOffComposite, EmbeddingComposite, FixedEmbeddingComposite, LazyFixedEmbeddingComposite

from qnbmf.annealers import DimodAnnealer, DWaveAnnealer, to_bqms
from qnbmf.annealers.service.keys import spellings
from qnbmf.qubo import QuboBatch
from qnbmf.spending import fingerprint
from tests.annealers.loopback import Chip

BATCH = QuboBatch([[2, 1], [1, 2]], [[2, 1]])


def packed(**settings):
    return DWaveAnnealer(Chip(), reads=2, **settings)


def embedded(**parameters):
    return DimodAnnealer(EmbeddingComposite(Chip()), 2, parameters, paid=True)


def fixed(coupler):
    qpu = Chip()
    first, second = qpu.edgelist[coupler]
    return DimodAnnealer(FixedEmbeddingComposite(qpu, {0: [first], 1: [second]}), paid=True)


def torque(prefactor):
    return functools.partial(uniform_torque_compensation, prefactor=prefactor)


def is_shared(first, second):
    first(BATCH)
    return second(BATCH).totals["cached"] == 1


def test_settings_that_ask_the_same_of_the_device_share_answers():
    assert is_shared(packed(parameters={"label": "Monday"}), packed(parameters={"label": "Tuesday"}))
    assert is_shared(packed(seed=1), packed(seed=1, parameters={"label": "Tuesday"}, timeout=5, in_flight=1))
    assert is_shared(packed(anneal_microseconds=5), packed(anneal_microseconds=5.0, chain_strength=2))
    assert is_shared(packed(parameters={"flux_biases": np.zeros(144)}), packed(parameters={"flux_biases": [0] * 144}))
    assert is_shared(embedded(label="Monday"), embedded(warnings="save", return_embedding=False))
    assert is_shared(fixed(0), fixed(0))


def test_settings_that_shape_the_answers_do_not():
    assert not is_shared(packed(chain_strength=2), packed(chain_strength=2.5))
    assert not is_shared(embedded(chain_strength=torque(2)), embedded(chain_strength=torque(3)))
    assert not is_shared(embedded(chain_break_method=majority_vote), embedded(chain_break_method=weighted_random))
    assert not is_shared(fixed(0), fixed(1))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda sampler, size: dimod.TruncateComposite(sampler, size),
        lambda sampler, size: CutOffComposite(sampler, size / 100),
        lambda sampler, size: EmbeddingComposite(sampler.child, embedding_parameters={"tries": size}),
    ],
)
def test_the_arguments_of_a_composite_decide_whether_answers_are_shared(wrap):
    def annealer(size):
        return DimodAnnealer(wrap(EmbeddingComposite(Chip()), size), 2, paid=True)

    assert is_shared(annealer(1), annealer(1))
    assert not is_shared(annealer(1), annealer(2))


@pytest.mark.parametrize(
    "wrap", [LazyFixedEmbeddingComposite, lambda qpu: dimod.TrackingComposite(EmbeddingComposite(qpu))]
)
def test_a_composite_that_has_been_used_shares_its_answers_with_a_new_one(wrap):
    used = DimodAnnealer(wrap(Chip()), 2, paid=True)
    assert is_shared(used, used)
    assert is_shared(used, DimodAnnealer(wrap(Chip()), 2, paid=True))


def key(value):
    return fingerprint(spellings({"parameter": value}, None)[0])


@pytest.mark.parametrize("make", [lambda: torque(2), lambda: MinimizeEnergy(to_bqms(BATCH)[0], {0: [4], 1: [5]})])
def test_a_function_is_known_by_its_name_and_not_by_its_address(make):
    first, second = make(), make()
    assert key(first) == key(second)
    assert "0x" not in repr(spellings(first, None)[0])


def test_long_arrays_that_differ_where_their_repr_does_not_show_it_have_different_keys():
    assert key(np.eye(1, 5000, 2500)[0]) != key(np.zeros(5000))
