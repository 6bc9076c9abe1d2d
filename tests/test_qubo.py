import itertools

import dimod
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.errors import InputError
from qnbmf.qubo import QuboBatch, Solution, derive_seed
from qnbmf.testing import all_codes


@given(st.integers(1, 200), st.integers(1, 6), st.booleans(), st.integers(0, 99))
def test_energies_follow_the_formula_for_any_matrix_and_for_int8_codes(rank, rows, shared, seed):
    rng = np.random.default_rng(seed)
    gram = rng.normal(size=(rank, rank) if shared else (rows, rank, rank))
    correlation, offset = rng.normal(size=(rows, rank)), rng.normal(size=rows)
    codes = rng.integers(0, 2, (rows, rank), np.int8)
    expected = [
        h @ (gram if shared else gram[row]) @ h - 2 * correlation[row] @ h + offset[row]
        for row, h in enumerate(codes.astype(float))
    ]
    batch = QuboBatch(gram, correlation, offset)
    np.testing.assert_allclose(batch.energies(codes), expected, atol=1e-9)
    np.testing.assert_allclose(batch[::-1].energies(codes[::-1]), expected[::-1], atol=1e-9)


def test_lists_and_tensors_with_gradients_read_back_as_arrays():
    batch = QuboBatch([[1, 2], [0, 3]], torch.ones(1, 2, requires_grad=True))
    np.testing.assert_array_equal(batch.gram, [[1, 1], [1, 3]])
    assert (batch.correlation.dtype, batch.offset.tolist()) == (np.float64, [0])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((np.eye(2), [[0, np.nan]]), r"correlation holds nan at index \[0, 1\]"),
        (([[np.inf]], [[0]]), "gram holds inf"),
        ((np.eye(3), np.ones((4, 2))), r"gram must have shape \(2, 2\)"),
        ((np.eye(2), np.ones(2)), r"shape \(rows, rank\)"),
        ((np.eye(0), np.ones((1, 0))), "rank from 1"),
        ((np.eye(2), np.ones((4, 2)), np.ones(3)), "offset must have shape"),
        ((np.eye(2), np.ones((1, 2)), None, [[0, 2]]), "start must hold only 0 and 1"),
    ],
)
def test_a_malformed_batch_is_refused(arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        QuboBatch(*arguments)


def test_spins_are_not_taken_for_codes():
    with pytest.raises(InputError, match="only 0 and 1"):
        Solution.of(QuboBatch(np.eye(2), np.ones((1, 2))), [[-1, 1]])


def test_derived_seeds_differ_and_fit_31_bits():
    seeds = [derive_seed(*keys) for keys in [(0,), (0, 0), (0, 1), (1, 0), (-1,), (2**70, 3)]]
    assert len(set(seeds)) == len(seeds)
    assert all(0 <= seed < 2**31 for seed in seeds)


@given(st.integers(1, 6), st.sampled_from(["SPIN", "BINARY"]), st.booleans(), st.integers(0, 99))
def test_a_batch_of_bqms_has_their_energies(rank, vartype, shared, seed):
    rng, labels = np.random.default_rng(seed), ["z", 3, ("a", 1), "b", 0, frozenset()][:rank]
    bqms = []
    for row in range(3):
        bqm = dimod.BQM({labels[i]: rng.normal() for i in rng.permutation(rank)}, {}, rng.normal(), vartype)
        couplings = np.random.default_rng(0 if shared else row)
        bqm.add_quadratic_from({pair: couplings.normal() for pair in itertools.combinations(labels, 2)})
        bqms.append(bqm)
    batch, codes = QuboBatch.from_bqms(bqms, labels), rng.integers(0, 2, (3, rank))
    states = 2 * codes - 1 if vartype == "SPIN" else codes
    expected = [bqm.energy(dict(zip(labels, state, strict=True))) for bqm, state in zip(bqms, states, strict=True)]
    np.testing.assert_allclose(batch.energies(codes), expected, atol=1e-12)
    assert batch.shares_gram == (shared or rank == 1)


def test_a_plain_q_may_be_a_matrix_a_stack_or_a_mapping():
    matrix, codes = np.array([[1, -4, 0], [2, 3, 5], [0, 0, -1]]), all_codes(3)
    mapping = {("abc"[i], "abc"[j]): matrix[i, j] for i in (2, 0, 1) for j in (2, 1, 0)}
    expected = [h @ matrix @ h for h in codes]
    for qubo in (matrix, mapping):
        assert [QuboBatch.from_qubo(qubo).energies([h])[0] for h in codes] == expected
    stack = QuboBatch.from_qubo([matrix + row * np.eye(3) for row in range(8)])
    assert stack.shares_gram
    np.testing.assert_array_equal(stack.energies(codes), expected + np.arange(8) * codes.sum(axis=1))


def test_models_that_make_no_batch_are_refused():
    with pytest.raises(InputError, match="Model 1 must have"):
        QuboBatch.from_bqms([dimod.BQM({label: 1}, {}, 0, "SPIN") for label in "ab"])
    with pytest.raises(InputError, match="from 1 to 1,024 variables, not 50,000"):
        QuboBatch.from_bqms([dimod.BQM(50_000, "SPIN")])
    with pytest.raises(InputError, match="square"):
        QuboBatch.from_qubo(np.ones((2, 3)))
