"""What every annealer must do, as tests for pytest, and the small problems that they use."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pytest
import torch

from qnbmf.qubo import Floats, QuboBatch, Solution

Solver: TypeAlias = Callable[[QuboBatch], Solution]


def all_codes(rank: int) -> Floats:
    """Return every binary code, shape (2 ** rank, rank)."""
    return (np.arange(2**rank)[:, None] >> np.arange(rank) & 1).astype(float)


def brute_force(batch: QuboBatch) -> Floats:
    """Return each row's least energy, by trying every code."""
    h = all_codes(batch.rank)
    return np.array(
        [
            (((h @ batch.gram_of(row)) * h).sum(axis=1) - 2 * h @ batch.correlation[row]).min() + batch.offset[row]
            for row in range(len(batch))
        ]
    )


def batch_of(basis: Floats, samples: Any, **options: Any) -> QuboBatch:
    """Return the H step of `samples`, shape (rows, features), against `basis`, shape (rank, features)."""
    return QuboBatch(basis @ basis.T, samples @ basis.T, (samples**2).sum(axis=1), **options)


def problem(rank: int = 5, rows: int = 4, features: int = 9, seed: int = 0) -> tuple[Floats, Floats]:
    """Return a basis with overlapping parts, and noisy sums of them."""
    rng = np.random.default_rng(seed)
    basis = rng.random((rank, features)) * (rng.random((rank, features)) < 0.6)
    return basis, (rng.random((rows, rank)) < 0.5) @ basis + 0.2 * rng.random((rows, features))


def awkward_batch(case: str, rank: int = 5, rows: int = 4, seed: int = 0) -> QuboBatch:
    """Return a batch of one of the `CASES`."""
    basis, samples = problem(1 if case == "one part" else rank, rows, 2 if case == "few features" else 2 * rank, seed)
    rng = np.random.default_rng(seed)
    if case == "duplicate parts":
        basis[-1] = basis[0]
    elif case == "zero parts":
        basis[::2] = 0
    elif case == "all zero":
        basis[:] = 0
    elif case == "zero samples":
        samples[::2] = 0
    elif case in ("tiny", "huge"):
        basis, samples = (values * (1e-3 if case == "tiny" else 1e3) for values in (basis, samples))
    elif case == "indefinite":
        return QuboBatch(rng.normal(size=(rank, rank)), rng.normal(size=(rows, rank)))
    elif case == "missing cells":
        seen = rng.random(samples.shape) < 0.7
        grams = np.einsum("mf,if,jf->mij", seen, basis, basis)
        return QuboBatch(grams, (samples * seen) @ basis.T, (samples**2 * seen).sum(axis=1))
    return batch_of(basis, samples)


CASES = [
    "plain",
    "one part",
    "duplicate parts",
    "zero parts",
    "all zero",
    "zero samples",
    "few features",
    "tiny",
    "huge",
    "indefinite",
    "missing cells",
]


def tolerance(batch: QuboBatch) -> float:
    """Return the difference in energy that rounding may explain."""
    return 1e-9 * (np.abs(batch.gram).max() + np.abs(batch.correlation).max())


class Conformance:
    """A set of pytest tests that check whether an annealer behaves as the models expect.

    To test your own annealer, write a subclass whose name begins with `Test`, and give it a fixture named `annealer`
    that returns yours. The tests compare its answers with brute force on small QUBOs, including awkward ones such as
    duplicate parts and coefficients that are all 0.

    Attributes:
        finds_small_optima: Whether the annealer must find the optimum of QUBOs with five variables. Set it to false for
            a rough solver. A code that the annealer calls proven must be optimal in either case.
    """

    finds_small_optima: ClassVar[bool] = True

    @pytest.mark.parametrize("case", CASES)
    def test_small_problems_reach_the_brute_force_minimum(self, annealer: Solver, case: str) -> None:
        batch = awkward_batch(case)
        solution = annealer(batch)
        gaps = np.abs(solution.energies - brute_force(batch))
        optimal = gaps <= tolerance(batch)
        assert optimal[solution.proven].all(), f"A row is called proven, and is not optimal. The gaps are {gaps}."
        assert optimal.all() or not self.finds_small_optima, f"The gaps to the optimum are {gaps}."

    def test_energies_are_the_squared_errors_of_binary_codes(self, annealer: Solver) -> None:
        basis, samples = problem(rank=12, rows=3, features=20)
        solution = annealer(batch_of(basis, samples))
        assert solution.codes.shape == (3, 12)
        assert set(np.unique(solution.codes)) <= {0, 1}
        assert solution.proven.shape == (3,)
        assert solution.proven.dtype == bool
        assert solution.seconds > 0
        np.testing.assert_allclose(solution.energies, ((samples - solution.codes @ basis) ** 2).sum(axis=1))

    def test_each_variable_keeps_its_place(self, annealer: Solver) -> None:
        # More than ten variables, since text labels sort x[10] before x[2].
        planted = np.random.default_rng(1).integers(0, 2, (3, 13))
        np.testing.assert_array_equal(annealer(batch_of(np.eye(13), planted)).codes, planted)

    def test_tensors_and_a_warm_start_are_taken_and_left_alone(self, annealer: Solver) -> None:
        planted = torch.tensor([[1.0, 0, 1], [0, 1, 0]])
        batch = QuboBatch(torch.eye(3), planted, start=planted.flip(0))
        np.testing.assert_array_equal(annealer(batch).codes, planted)
        np.testing.assert_array_equal(batch.start, planted.flip(0))
        np.testing.assert_array_equal(batch.correlation, planted)

    def test_an_annealer_that_says_so_is_never_worse_than_its_start(self, annealer: Solver) -> None:
        if getattr(annealer, "never_worse", False):
            batch, codes = batch_of(*problem(rank=12, features=8)), all_codes(12)
            best = codes[(((codes @ batch.gram) * codes).sum(axis=1) - 2 * batch.correlation @ codes.T).argmin(axis=1)]
            np.testing.assert_allclose(annealer(batch.starting_from(best)).energies, batch.energies(best))

    def test_no_rows_give_no_codes(self, annealer: Solver) -> None:
        solution = annealer(QuboBatch(np.eye(3), np.zeros((0, 3))))
        assert (solution.codes.shape, solution.energies.shape) == ((0, 3), (0,))
