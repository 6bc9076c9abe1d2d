"""Plain NBMF and its classifier."""

import itertools

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from scipy.optimize import nnls

from qnbmf.annealers import AutoAnnealer
from qnbmf.cli import main
from qnbmf.datamodules import ArrayDataModule, PlantedDataModule
from qnbmf.models import NBMF, NBMFClassifier
from qnbmf.optim import ClampedRMSprop, ProjectedGradient
from qnbmf.qubo import Solution
from qnbmf.testing import all_codes
from qnbmf.training import silent_trainer


class History(Callback):
    """Records each epoch's error, and the last epoch's codes."""

    def __init__(self):
        self.errors = []

    def on_train_epoch_start(self, trainer, model):
        self.codes = []

    def on_train_batch_end(self, trainer, model, outputs, *_):
        self.codes.append(outputs["codes"])
        if trainer.is_last_batch:
            residual = trainer.datamodule.data - model.reconstruct(*self.whole(trainer)).numpy()
            self.errors.append(np.linalg.norm(residual))

    def whole(self, trainer):
        return torch.tensor(trainer.datamodule.data), {"codes": torch.cat(self.codes)}


def fit(model, epochs, **settings):
    data, history = PlantedDataModule(samples=90, features=12, rank=7, noise=0.3, **settings), History()
    (trainer := silent_trainer(max_epochs=epochs, callbacks=history)).fit(model, datamodule=data)
    return data, history, trainer


@pytest.mark.parametrize("optimizer", [ClampedRMSprop, ProjectedGradient])
def test_the_w_step_reaches_nonnegative_least_squares(optimizer):
    data, history, trainer = fit(NBMF(4, optimizer=optimizer, alpha=0, reseed=False), 4)
    codes = torch.cat(history.codes).double().numpy()
    best = np.linalg.norm([nnls(codes, column)[1] for column in data.data.T])
    assert history.errors[-1] == pytest.approx(best, rel=2e-3)
    logged = trainer.callback_metrics["train/relative_error"]
    assert logged == pytest.approx(history.errors[-1] / np.linalg.norm(data.data), rel=1e-4)


def test_the_loss_never_rises_even_with_an_annealer_that_guesses():
    def guess(batch):
        return Solution.of(batch, np.random.default_rng(batch.seed).integers(0, 2, batch.correlation.shape))

    _, history, _ = fit(NBMF(4, annealer=guess, optimizer=ProjectedGradient, alpha=0, start="random"), 8)
    assert all(later <= earlier + 1e-4 for earlier, later in itertools.pairwise(history.errors))
    assert history.errors[-1] < 0.9 * history.errors[0]


def test_new_samples_get_their_best_codes():
    data, _, _ = fit(model := NBMF(5), 3)
    samples = torch.tensor(data.data[:20]).float().flip(1)
    sums = model.reconstruct(samples.new_ones(32, 12), {"codes": torch.tensor(all_codes(5))})
    torch.testing.assert_close((samples - model.reconstruct(samples)).norm(dim=1), torch.cdist(samples, sums).amin(1))


def test_the_batch_size_does_not_change_the_basis():
    fit(whole := NBMF(6), 3)
    fit(pieces := NBMF(6), 3, batch_size=7)
    torch.testing.assert_close(pieces.basis, whole.basis)


def test_training_validation_and_prediction_all_call_the_given_annealer_once_a_sample():
    sizes = []

    def counting(batch):
        sizes.append(len(batch))
        return AutoAnnealer()(batch)

    data, trainer = PlantedDataModule(samples=50, val_size=10), silent_trainer(max_epochs=2)
    trainer.fit(model := NBMF(3, annealer=counting), datamodule=data)
    trainer.predict(model, datamodule=data)
    assert sizes == [40, 10, 40, 10, 50]


def test_the_classifier_reads_the_class_from_the_parts_alone():
    labels = np.arange(30) % 3
    data = ArrayDataModule(np.eye(3)[labels].repeat(2, axis=1), np.array(["c", "a", "b"])[labels])
    silent_trainer().fit(model := NBMFClassifier(3, label_weight=2), datamodule=data)
    probabilities = model(torch.eye(3).repeat_interleave(2, dim=1))["probabilities"]
    assert [model.schema.class_names[label] for label in probabilities.argmax(dim=1)] == ["c", "a", "b"]
    torch.testing.assert_close(probabilities.amax(dim=1), torch.full((3,), np.e**2 / (np.e**2 + 2)), atol=0.01, rtol=0)


def printed(capsys, metric):
    return float(dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())[metric])


def test_the_papers_constants_land_near_the_papers_accuracy(real_data, capsys):
    accuracies = []
    for seed in range(3):
        main(["fit", "--config=mnist_nbmf", f"--seed_everything={seed}", "--trainer.callbacks=[]"])
        capsys.readouterr()
        main(["test", "--config=mnist_nbmf", f"--ckpt_path=runs/mnist_nbmf/version_{2 * seed}/checkpoints/last.ckpt"])
        accuracies.append(printed(capsys, "test/accuracy"))
    assert 0.60 <= np.mean(accuracies) <= 0.72


def test_the_defaults_beat_the_best_public_result_on_all_faces(real_data, capsys):
    main(["fit", "--config=faces", "--trainer.callbacks=[]"])
    assert printed(capsys, "train/relative_error") <= 0.142
