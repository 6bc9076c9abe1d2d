"""The NMF baselines are as good as scikit-learn's, from the same start."""

import numpy as np
import pytest
from lightning.pytorch import Callback
from sklearn.decomposition import non_negative_factorization

from qnbmf.datamodules import DigitsDataModule, MNISTDataModule
from qnbmf.models import NMF, NMFClassifier
from qnbmf.training import silent_trainer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SOLVERS = pytest.mark.parametrize(("updates", "solver"), [("multiplicative", "mu"), ("coordinate", "cd")])


class Start(Callback):
    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch == 0:
            self.codes, self.basis = model.codes.double().numpy(), model.basis.detach().double().numpy()


def check_against_scikit_learn(model, data, solver, epochs):
    start = Start()
    silent_trainer(max_epochs=epochs, callbacks=[start], limit_val_batches=0).fit(model, datamodule=data)
    rows = model.training_batch(*model.rows_and_labels(data.splits["train"][:]), 0).rows.double().numpy()
    codes, basis, _ = non_negative_factorization(
        rows, start.codes, start.basis, model.rank, init="custom", solver=solver, max_iter=epochs, tol=0
    )
    ours = np.linalg.norm(rows - model.codes.numpy() @ model.basis.detach().numpy())
    assert ours == pytest.approx(np.linalg.norm(rows - codes @ basis), rel=0.01)

    # A new sample's code, against the same parts.
    new, parts = model.rows(data.splits["test"][:][0]), model.parts.double().numpy()
    rows = new.double().numpy()
    codes, *_ = non_negative_factorization(rows, H=parts, n_components=model.rank, update_H=False, solver=solver)
    assert np.linalg.norm(rows - model.infer(new)["codes"].numpy() @ parts) < 1.01 * np.linalg.norm(
        rows - codes @ parts
    )


@SOLVERS
@pytest.mark.parametrize(("kind", "epochs"), [(NMF, 3), (NMF, 60), (NMFClassifier, 10)])
def test_error_is_within_one_percent_on_digits(kind, epochs, updates, solver):
    check_against_scikit_learn(kind(16, updates=updates), DigitsDataModule(train_size=300), solver, epochs)


@SOLVERS
def test_error_is_within_one_percent_in_the_papers_setting(real_data, updates, solver):
    data = MNISTDataModule(str(real_data), train_size=300, test_size=100)
    check_against_scikit_learn(NMFClassifier(40, updates=updates, scaling="none"), data, solver, 10)
