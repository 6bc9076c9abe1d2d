import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from qnbmf.datamodules import ArrayDataModule
from qnbmf.features import reference
from qnbmf.models import ConceptNBMF, PatchNBMF
from qnbmf.training import silent_trainer
from tests.photos.examples import pictures, tiny_module


def fitted(model, images, labels, **settings):
    silent_trainer(max_epochs=2).fit(model, ArrayDataModule(images, labels, val_size=0, **settings))
    return model.eval()


def as_batch(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 5))
def test_with_a_centre_for_every_row_errors_are_distances_to_the_nearest_row(seed, rows, most_groups):
    generator = torch.Generator().manual_seed(seed)
    images, new = 5 + torch.randn(9, rows, 3, generator=generator), 5 + torch.randn(4, 3, generator=generator)
    groups = torch.randint(most_groups, (9,), generator=generator)
    (found := reference.Reference()).fit(images, groups)
    groups = groups if len(groups.unique()) > 1 else torch.arange(9)
    variation = images.flatten(0, 1).var(dim=0, correction=0).sum()

    def nearest(rows, known):
        return torch.cdist(rows, known.flatten(0, 1)).amin(dim=1).square() / variation

    held_out = torch.stack([nearest(own, images[groups != group]) for own, group in zip(images, groups, strict=True)])
    torch.testing.assert_close(found.held_out, held_out, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(found(new).sum(dim=1), nearest(new, images), rtol=1e-4, atol=1e-5)


def test_few_centres_cover_a_rare_kind_of_row_and_held_out_errors_match_new_ones(monkeypatch):
    monkeypatch.setattr(reference, "CENTRES", 80)
    images, new = torch.randn(2, 60, 50, 8, generator=torch.Generator().manual_seed(0))
    images[:3, 0] += 30
    (found := reference.Reference()).fit(images, torch.arange(60))
    assert len(found.centres) == 80
    assert found(new[0, :1] + 30).sum() < found(new[0, :1] + 15).sum() / 20
    assert float(found.held_out.median()) == pytest.approx(float(found(new).sum(dim=2).median()), rel=0.1)


def test_a_classifier_of_photos_flags_a_class_that_it_never_saw():
    (images, labels, _), (new, truth, _) = pictures(120), pictures(60, seed=1)
    model = fitted(ConceptNBMF(8, tiny_module(), side=96), images[labels < 2], labels[labels < 2])
    unusual = model.assess(as_batch(new)).unusual.numpy()
    assert unusual[truth == 2].all()
    assert unusual[truth < 2].mean() <= 0.05


def test_a_classifier_of_small_images_tells_a_new_digit_though_it_trained_on_copies():
    digits = load_digits(n_class=5)
    images, is_known = digits.images[:, None].astype(np.float32), digits.target < 4
    order = np.random.default_rng(0).permutation(np.flatnonzero(is_known))
    model = fitted(PatchNBMF(16, patches_per_epoch=2000), images[order[:100]], digits.target[order[:100]], augment=1)
    known, new = (model.assess(torch.from_numpy(own[:100])) for own in (images[order[100:]], images[~is_known]))
    assert known.unusual.double().mean() <= 0.05
    assert roc_auc_score([0] * 100 + [1] * 100, torch.cat([known.unexplained, new.unexplained])) > 0.9


def test_a_defect_that_no_part_describes_is_classified_and_holds_the_evidence():
    def tiles(seed):
        """Return tiles of black and white cells. In every second one, a cell is red or blue."""
        rng, labels = np.random.default_rng(seed), np.resize([0, 1, 0, 2], 48)
        cells, places = rng.choice([50, 200], (48, 64, 1)).repeat(3, axis=2), rng.integers(64, size=48)
        cells[np.arange(48), places] = np.array([[50, 50, 50], [250, 50, 50], [50, 50, 250]])[labels]
        return cells.reshape(48, 8, 8, 3).repeat(4, axis=1).repeat(4, axis=2).astype(np.uint8), labels, places

    (images, labels, _), (new, truth, places) = tiles(0), tiles(1)
    told = fitted(ConceptNBMF(2, tiny_module(patch=4), side=32), images, labels).explain(as_batch(new))
    assert told["predicted"].tolist() == truth.tolist()
    assert (told["evidence"].flatten(1).argmax(dim=1).numpy() == places)[truth > 0].all()
    torch.testing.assert_close(told["evidence"].sum(dim=(1, 2)) + told["bias"], told["margin"], rtol=0, atol=1e-4)
