import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal
from sklearn.base import clone

from qnbmf.annealers import ExactSolver
from qnbmf.datamodules import ArrayDataModule
from qnbmf.errors import InputError
from qnbmf.estimators import PartsClassifier
from qnbmf.heads.ridge import fit_linear, log_marginal_likelihood
from qnbmf.models import ConceptNBMF, Model, PatchNBMF
from qnbmf.training import silent_trainer
from tests.photos.examples import pictures, tiny_module

IMAGES, LABELS, _ = pictures(20)
NEW, NEW_LABELS, SQUARES = pictures(9, seed=1)
NEW_PIXELS = torch.from_numpy(NEW).permute(0, 3, 1, 2) / 255


def trained(labels=LABELS, **settings):
    model, trainer = ConceptNBMF(8, tiny_module(), side=96, **settings), silent_trainer(max_epochs=2)
    trainer.fit(model, ArrayDataModule(IMAGES, labels, batch_size=7))
    return model.eval(), trainer


@given(st.integers(0, 10**6), st.integers(2, 12))
def test_held_out_scores_are_those_of_a_fit_without_the_group(seed, count):
    generator = torch.Generator().manual_seed(seed)
    features, targets, root = (torch.randn(shape, generator=generator).double() for shape in [(14, 4), (14, 2), (4, 3)])
    groups = torch.randint(count, (14,), generator=generator)
    weights, held_out = fit_linear(features, targets, root @ root.T, 0.3, groups)

    def ridge(own):
        mapped = features[own] @ root
        return root @ torch.linalg.solve(mapped.T @ mapped + 0.3 * torch.eye(3).double(), mapped.T @ targets[own])

    torch.testing.assert_close(weights, ridge(groups >= 0))
    torch.testing.assert_close(
        held_out, torch.stack([x @ ridge(groups != g) for x, g in zip(features, groups, strict=True)])
    )


@given(st.integers(0, 1000))
def test_the_marginal_likelihood_compares_priors_as_the_normal_density_does(seed):
    rng = np.random.default_rng(seed)
    features, targets, roots = rng.normal(size=(9, 4)), rng.normal(size=(9, 2)), rng.normal(size=(2, 4, 3))

    def density(root):
        shape = features @ root @ root.T @ features.T + 0.3 * np.eye(9)
        best = minimize_scalar(lambda log: -multivariate_normal(cov=np.exp(log) * shape).logpdf(targets.T).sum())
        return -best.fun

    first, second = (log_marginal_likelihood(*map(torch.tensor, (features, targets, r @ r.T)), 0.3) for r in roots)
    assert first - second == pytest.approx(density(roots[0]) - density(roots[1]), abs=1e-6)


def test_contributions_add_up_to_the_margin_and_lie_on_the_object():
    model, _ = trained()
    told = model.explain(NEW_PIXELS)
    likeliest = model(NEW_PIXELS)["probabilities"].double().topk(2)
    assert likeliest.indices[:, 0].tolist() == told["predicted"].tolist() == NEW_LABELS.tolist()
    margin = (likeliest.values[:, 0] / likeliest.values[:, 1]).log()
    for total in (told["contributions"].sum(dim=1), told["evidence"].sum(dim=(1, 2))):
        torch.testing.assert_close(total + told["bias"], margin, rtol=0, atol=1e-5)
    strongest = told["masks"][torch.arange(9), told["contributions"].argmax(dim=1)]
    assert (strongest.numpy() == SQUARES).all()


def test_masks_are_the_best_codes_of_the_tokens_without_labels_too():
    model, _ = trained(labels=None, annealer=ExactSolver())
    tokens = model.backbone(NEW_PIXELS[:1])[0, 1:].float()
    tokens = torch.nn.functional.normalize(tokens - model.features.last.mean)
    every = (torch.arange(256)[:, None] >> torch.arange(8) & 1).float()
    losses = torch.cdist(tokens, every @ model.parts).square() + 0.015 * every.sum(dim=1)
    found = (model.masks(NEW_PIXELS[:1])[0].flatten(1).T * 2 ** torch.arange(8)).sum(dim=1)
    torch.testing.assert_close(losses[torch.arange(36), found], losses.amin(dim=1), rtol=0, atol=1e-4)
    assert set(model(NEW_PIXELS)) == {"codes", "errors", "error_maps"}


def test_a_fit_passes_each_image_through_the_backbone_once():
    model, seen = ConceptNBMF(8, tiny_module(), side=96), []
    model.backbone._network.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    silent_trainer(max_epochs=3).fit(model, ArrayDataModule(IMAGES, LABELS, val_size=5))
    assert sum(seen) == len(IMAGES)


def test_a_checkpoint_takes_only_the_backbone_that_it_was_trained_on():
    model, trainer = trained()
    trainer.save_checkpoint("model.ckpt")
    torch.testing.assert_close(
        Model.load_from_checkpoint("model.ckpt", backbone=tiny_module())(NEW_PIXELS), model(NEW_PIXELS)
    )
    with pytest.raises(InputError, match="other weights"):
        Model.load_from_checkpoint("model.ckpt", backbone=tiny_module(seed=1))
    with pytest.raises(InputError, match="pass backbone="):
        Model.load_from_checkpoint("model.ckpt")
    with pytest.raises(InputError, match="from 0 to 1"):
        model(255 * NEW_PIXELS)


def test_the_estimator_takes_images_of_any_size_and_type():
    mixed = [Image.fromarray(image).resize((100 + 7 * n, 150 - n)) for n, image in enumerate(IMAGES)]
    classifier = clone(PartsClassifier(backbone=tiny_module(), n_components=8, max_iter=2, random_state=0))
    classifier = pickle.loads(pickle.dumps(classifier.fit(mixed, np.array(["a", "b", "c"])[LABELS])))
    expected = classifier.predict_proba(NEW)
    assert expected.argmax(axis=1).tolist() == NEW_LABELS.tolist()
    opaque = np.concatenate([NEW, np.full_like(NEW[..., :1], 255)], axis=3)
    for alike in (list(NEW), NEW_PIXELS, NEW.astype(np.uint16) * 257, opaque):
        assert classifier.predict_proba(alike) == pytest.approx(expected, abs=0.01)
    with pytest.raises(InputError, match="Image 0 has pixels from 30 to 220"):
        classifier.predict(NEW.astype(float))


def test_the_estimator_takes_a_backbone_by_itself_for_photos_only(monkeypatch):
    monkeypatch.setattr("qnbmf.preprocessing.backbones._pretrained", lambda *_: (tiny_module(), "digest"))
    small = [image[:: 6 + number % 2, ::6] for number, image in enumerate(IMAGES[:6])]
    monkeypatch.setattr("qnbmf.workflows.recipes._MOST_COPIES", 0)
    for images, backbone, kind in [
        (IMAGES[:6] * 1.0, "auto", ConceptNBMF),
        (IMAGES[:6, ::3, ::3], "auto", ConceptNBMF),
        (IMAGES[:6, ::3, ::3, 0], "auto", PatchNBMF),
        (small, "auto", PatchNBMF),
        (IMAGES[:6], None, PatchNBMF),
    ]:
        classifier = PartsClassifier(backbone=backbone, n_components=4, max_iter=1).fit(images, LABELS[:6])
        assert type(classifier.model_) is kind
        assert len(classifier.predict(images)) == 6
