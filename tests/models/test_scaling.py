import threading
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from qnbmf import distributed
from qnbmf.datamodules import ArrayDataModule, PlantedDataModule, TableDataModule
from qnbmf.models import NBMF
from qnbmf.preprocessing.outliers import clamped
from qnbmf.preprocessing.scaling import Scaler, Scaling
from qnbmf.schema import Schema
from qnbmf.training import silent_trainer

SCALINGS = [name for name in get_args(Scaling) if name != "none"]


def spending(seed=0):
    """Columns in different units, one of yes and no, one of zeros, some gaps, and a heavy tail."""
    rng = np.random.default_rng(seed)
    amounts = rng.random((80, 3)) * [1, 30, 5000] * rng.lognormal(0, 1, (80, 1))
    amounts[0] = 3 * amounts.max(axis=0)
    amounts[1:][rng.random((79, 3)) < 0.1] = np.nan
    return torch.tensor(np.column_stack([amounts, rng.random(80) < 0.5, np.zeros(80)])).float()


def fitted(scaling, rows, batch=1000, is_named=True):
    scaler = Scaler(scaling, Schema(rows.shape[1:], feature_names=tuple("abcde") if is_named else ()))
    scaler.fit(lambda: [*rows.split(batch), rows[:0]])
    return scaler


def trained(datamodule, rank, epochs=10, scaling="auto"):
    silent_trainer(max_epochs=epochs).fit(model := NBMF(rank, scaling=scaling), datamodule)
    return model


@pytest.mark.parametrize("scaling", SCALINGS)
@given(st.integers(0, 99), st.integers(7, 50))
def test_scaling_can_be_undone_and_depends_on_neither_unit_nor_batches(scaling, seed, batch):
    rows = spending(seed)
    scaler = fitted(scaling, rows)
    scaled = scaler(rows)
    assert torch.equal(scaled.isnan(), rows.isnan())
    torch.testing.assert_close(
        scaler.inverse(scaled, rows),
        clamped(rows, scaler.limits),
        equal_nan=True,
        rtol=1e-4,
        atol=1e-3 if scaling in {"standard", "centred"} else 1e-6,
    )
    torch.testing.assert_close(fitted(scaling, 256 * rows)(256 * rows), scaled, equal_nan=True, rtol=0, atol=0)
    torch.testing.assert_close(fitted(scaling, rows, batch)(rows), scaled, equal_nan=True)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_rows_of_missing_cells_change_nothing(scaling):
    rows = spending()
    gapped = torch.cat([rows, torch.full((200, 5), torch.nan)])
    torch.testing.assert_close(fitted(scaling, gapped).state_dict(), fitted(scaling, rows).state_dict())


@pytest.mark.parametrize("scaling", SCALINGS)
def test_two_processes_find_what_one_does(scaling, monkeypatch):
    rows, whole = spending(), fitted(scaling, spending())
    meeting, posted = threading.Barrier(2, timeout=20), {}

    def gather(value):
        posted[threading.get_ident()] = value
        meeting.wait()
        values = list(posted.values())
        meeting.wait()
        return values

    monkeypatch.setattr(distributed, "all_gather", gather)
    monkeypatch.setattr(distributed, "all_reduce", lambda values: sum(gather(values)))
    with ThreadPoolExecutor(2) as pool:
        for scaler in pool.map(lambda own: fitted(scaling, own), [rows[:9], rows[9:]]):
            torch.testing.assert_close(scaler.state_dict(), whole.state_dict())


def test_auto_evens_out_units_and_shrinks_only_giants():
    rows = spending()
    scaler = fitted("auto", rows)
    divided = rows / scaler.divisor
    assert divided[:, :3].nanmean(dim=0).tolist() == pytest.approx([float(divided[:, 0].nanmean())] * 3)
    shrunk = (scaler(rows) != divided)[:, :3].logical_and(~rows[:, :3].isnan()).any(dim=1)
    assert shrunk[0]
    assert shrunk.sum() <= 4
    torch.testing.assert_close(scaler(rows)[0] / scaler(rows)[0].sum(), divided[0] / divided[0].sum())
    planted = torch.tensor(PlantedDataModule().data).float()
    assert torch.equal(fitted("auto", planted, is_named=False)(planted), planted / planted.max())


def test_parts_in_the_users_units_add_up_to_the_samples():
    planted = PlantedDataModule(200, 12, 3)
    for data, rank in [(np.array([[1.0, 3], [2, 6], [0, 0]]), 2), (planted.data * np.logspace(0, 4, 12), 3)]:
        names = list(map(str, range(data.shape[1])))
        model = trained(ArrayDataModule(data, feature_names=names), rank)
        codes = model(torch.tensor(data))["codes"].float()
        errors = (codes @ model.scaler.in_user_units(model.parts)).numpy() - data
        assert (np.abs(errors) <= 0.01 * data.mean(axis=0)).all()
        larger = trained(ArrayDataModule(256 * data, feature_names=names), rank)
        assert torch.equal(larger(torch.tensor(256 * data))["codes"].float(), codes)


def test_minmax_takes_negative_values():
    data = torch.tensor([[-5.0, 1], [5, 1], [-5, 3], [5, 3]])
    torch.testing.assert_close(
        trained(ArrayDataModule(data), 2, scaling="minmax").reconstruct(data), data, atol=0.05, rtol=0
    )


def test_missing_cells_are_filled_in_whatever_lies_under_the_mask():
    data = PlantedDataModule(200, 30, 4).data
    observed = np.random.default_rng(0).random(data.shape) > 0.2
    first, second = (
        trained(ArrayDataModule(np.where(observed, data, junk), observed=observed), 4) for junk in (0, 1e6)
    )
    assert torch.equal(first.basis, second.basis)
    filled = first.reconstruct(torch.tensor(np.where(observed, data, np.nan))).numpy()
    assert np.sqrt(np.mean((filled - data)[~observed] ** 2)) < 0.02


def test_held_out_movielens_ratings(real_data):
    table = TableDataModule(real_data / "tables/movielens/ratings.csv").read(None).samples.data.tocoo()
    test, train = np.split(np.random.default_rng(0).permutation(table.nnz), [table.nnz // 10])
    seen = sparse.csr_array((table.data[train], (table.row[train], table.col[train])), table.shape)
    model = trained(datamodule := ArrayDataModule(seen, observed=seen.astype(bool)), 8, epochs=6)
    filled = model.reconstruct(datamodule.splits["train"][:][0]).numpy()
    assert np.sqrt(np.mean((filled[table.row[test], table.col[test]] - table.data[test]) ** 2)) <= 0.93
