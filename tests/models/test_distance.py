from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.model_selection import StratifiedKFold

from qnbmf.datamodules import ArrayDataModule, DigitsDataModule, IrisDataModule
from qnbmf.errors import InputError
from qnbmf.models import FCNN, NBMF, Model
from qnbmf.models.distance import DistanceClassifier
from qnbmf.quantum import DistanceLayer, Exact, QiskitExact, Shots
from qnbmf.training import silent_trainer


def fit(model, data, epochs, path=None):
    trainer = silent_trainer(max_epochs=epochs)
    trainer.fit(model, data, ckpt_path=path)
    trainer.save_checkpoint(f"{type(model).__name__}-{epochs}.ckpt")
    return model


def test_the_layer_is_the_posterior_of_a_mixture_of_gaussians():
    layer, inputs = DistanceLayer(5, 3, prototypes=2), torch.randn(4, 5)
    layer.log_sharpness.data.fill_(np.log(2))
    densities = torch.distributions.Normal(layer.prototypes, 0.5).log_prob(inputs[:, None, None]).sum(dim=3)
    assert torch.allclose(layer(inputs).softmax(dim=1), densities.logsumexp(dim=2).softmax(dim=1), atol=1e-5)


def test_iris_is_cross_validated_above_93_percent():
    samples, labels = load_iris(return_X_y=True)
    right = 0
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(samples, labels):
        model = fit(DistanceClassifier(), ArrayDataModule(samples[train], labels[train]), 10)
        right += (model(samples[test])["probabilities"].argmax(dim=1).numpy() == labels[test]).sum()
    assert right / 150 >= 0.93


@pytest.mark.parametrize("method", ["destructive_interference", "swap_test", "interference"])
def test_training_improves_on_the_start(method):
    first, later = (
        fit(
            DistanceClassifier(1, method=method, components=16), DigitsDataModule(train_size=400), epochs
        ).trainer.callback_metrics["val/cross_entropy"]
        for epochs in (1, 5)
    )
    assert later < 0.9 * first


def test_training_through_sampler_qnn_ends_where_the_torch_path_does():
    pytest.importorskip("qiskit_machine_learning")
    start, ours, theirs = (
        fit(DistanceClassifier(1, components=2, backend=backend), IrisDataModule(9, 0, 0), epochs).layer.prototypes
        for backend, epochs in ((Exact(), 1), (Exact(), 3), (QiskitExact(), 3))
    )
    assert (ours - start).abs().max() > 1e-2
    assert torch.allclose(ours, theirs, atol=1e-4)


def test_a_resumed_fit_with_shots_equals_a_straight_one():
    def run(epochs, path=None):
        return fit(DistanceClassifier(components=3, backend=Shots(64)), IrisDataModule(), epochs, path)

    run(1)
    assert torch.equal(run(3, "DistanceClassifier-1.ckpt").layer.prototypes, run(3).layer.prototypes)


def test_a_hybrid_predicts_and_resumes_after_its_nbmf_is_gone():
    data = DigitsDataModule(train_size=300)
    nbmf = fit(NBMF(16), data, 5)
    hybrid = fit(DistanceClassifier(encoder="NBMF-5.ckpt"), data, 2)
    Path("NBMF-5.ckpt").unlink()
    samples, labels = data.splits["test"][:]
    probabilities = Model.load_from_checkpoint("DistanceClassifier-2.ckpt")(samples)["probabilities"]
    assert torch.equal(probabilities, hybrid(samples)["probabilities"])
    assert (probabilities.argmax(dim=1) == labels).float().mean() > 0.75
    resumed = fit(Model.load_from_checkpoint("DistanceClassifier-2.ckpt").train(), data, 3, "DistanceClassifier-2.ckpt")
    assert torch.equal(resumed.encoder.basis, nbmf.basis)
    assert resumed.layer.prototypes.shape == (10, 4, 16)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [("none.ckpt", "no checkpoint at"), ("FCNN-1.ckpt", "gives no codes"), ("NBMF-1.ckpt", "takes 4 features")],
)
def test_a_wrong_encoder_is_named(encoder, message):
    for model in (FCNN(), NBMF(2)):
        fit(model, IrisDataModule(), 1)
    with pytest.raises(InputError, match=message):
        fit(DistanceClassifier(encoder=encoder), DigitsDataModule(), 1)


@pytest.mark.parametrize("samples", [np.zeros((3, 2)), np.eye(3, 2) * 1e25])
def test_fewer_samples_than_prototypes_and_odd_scales_give_no_nan(samples):
    model = fit(DistanceClassifier(), ArrayDataModule(samples, [0, 1, 1]), 2)
    assert model(samples)["probabilities"].sum(dim=1).tolist() == pytest.approx([1, 1, 1])
