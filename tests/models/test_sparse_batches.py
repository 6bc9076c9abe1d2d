from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from scipy import sparse

from qnbmf.datamodules import ArrayDataModule
from qnbmf.errors import InputError
from qnbmf.models import NBMF, NMF, ClasswiseNBMF, GroupNBMF
from qnbmf.report.usage import Usage
from qnbmf.training import silent_trainer


@pytest.fixture
def table(monkeypatch):
    """Four groups of customers, a few of them large. Even this small a table goes in sparse batches."""
    monkeypatch.setattr("qnbmf.datamodules.samples._DENSE_CELLS", 0)
    rng, cells = np.random.default_rng(0), np.zeros((90, 400))
    for row in range(89):
        bought = 12 * (row % 4) + rng.choice(12, 9, replace=False)
        cells[row, bought] = (1 + bought) * rng.uniform(1, 2, 9) * (30 if row < 3 else 1)
    return sparse.csr_array(cells)


@pytest.mark.parametrize("scaling", ["max", "auto", "columns", "rows", "log", "none"])
def test_sparse_batches_give_what_dense_ones_do(table, scaling):
    results = []
    for data in (table, table.toarray()):
        module = ArrayDataModule(data, feature_names=list(map(str, range(400))), val_size=10, batch_size=33)
        trainer = silent_trainer(max_epochs=3)
        trainer.fit(model := NBMF(3, scaling=scaling, search_epochs=2), module)
        (batch,), usage = next(iter(module.predict_dataloader())), Usage(model)
        assert batch.is_sparse == (data is table)
        usage.add(batch, None, outputs := model(batch))
        errors = [trainer.callback_metrics[f"{stage}/rmse"] for stage in ("train", "val")]
        results.append([model.state_dict(), outputs, errors, usage.totals, usage.errors, usage.contrasts(0)])
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)


def test_a_negative_cell_of_a_sparse_batch_is_named(table):
    table[5, table[[5]].indices[0]] = -2
    with pytest.raises(InputError, match=f"Sample 5 .* feature {table[[5]].indices[0]}: -2 is negative"):
        silent_trainer().fit(NBMF(3), ArrayDataModule(table))


def test_other_models_get_dense_batches(table):
    silent_trainer(max_epochs=1).fit(NMF(3), module := ArrayDataModule(table))
    assert not next(iter(module.train_dataloader()))[0].is_sparse


@pytest.mark.parametrize(
    "make",
    [
        partial(NBMF, 3, scaling="columns"),
        partial(NBMF, 3, offset=True, subset_steps=4),
        partial(GroupNBMF, 4, "counts"),
        partial(GroupNBMF, 4, "baskets", n_init=1),
        partial(ClasswiseNBMF, 2),
    ],
    ids=["plain", "subsets", "counts", "baskets", "by class"],
)
def test_stored_nans_leave_batches_sparse_and_give_the_dense_factors(table, make):
    table.data[::40] = np.nan
    results = []
    for data in (table, table.toarray()):
        module, seen = ArrayDataModule(data, np.arange(90) % 4, nan_is_missing=True, batch_size=33), set()
        watch = LambdaCallback(on_train_batch_start=lambda _, __, batch, ___, seen=seen: seen.add(batch[0].is_sparse))
        silent_trainer(max_epochs=2, callbacks=watch).fit(model := make(), module)
        assert seen == {data is table}
        results.append([model.parts, model(next(iter(module.predict_dataloader()))[0])])
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)
