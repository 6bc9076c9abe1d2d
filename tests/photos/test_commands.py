import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from qnbmf.cli import main
from qnbmf.datamodules import ImageFolderDataModule, NumpyDataModule
from qnbmf.models import ConceptNBMF, Model
from qnbmf.workflows.fitting import labels_of
from qnbmf.workflows.job import Job
from qnbmf.workflows.photos import with_backbone
from qnbmf.workflows.recipes import Request
from tests.cli.results import read, write_table
from tests.photos.examples import TINY, pictures, tiny_module, write_photos, write_weights


@pytest.fixture
def tiny_default(monkeypatch):
    monkeypatch.setattr("qnbmf.preprocessing.backbones._pretrained", lambda *_: (tiny_module(), "d1"))


def test_classify_scores_every_photo_held_out_and_saves_a_model_of_all(monkeypatch):
    fits, initialize = [], ConceptNBMF.initialize
    monkeypatch.setattr(
        ConceptNBMF, "initialize", lambda own: (fits.append(set(own.training_data.ids)), initialize(own))
    )
    write_photos(Path("photos"))
    backbone = f"--backbone {TINY} --weights {write_weights('tiny.safetensors')}"
    main(f"classify photos --out out --image-size 96 --rank 12 --epochs 2 {backbone}".split())
    ids, labels, guesses = zip(*read(Path("out/held_out.csv"))[1:], strict=True)
    assert len(ids) == 18
    assert fits[0] == set(ids)
    assert [sum(name not in fold for fold in fits[1:]) for name in ids] == [1] * 18
    header, *scores = read(Path("out/scores.csv"))
    assert [line[0] for line in scores] == ["ConceptNBMF", "Linear probe", "RBF SVM on pixels", "Commonest class"]
    assert float(scores[0][header.index("accuracy")]) == pytest.approx(np.mean(np.array(labels) == guesses), abs=1e-4)
    page = Path("out/report.html").read_text("utf-8")
    assert "For class red&amp;amp;" in page
    assert [term for _, term, _ in read(Path("out/evidence.csv"))].count("margin") == 18

    shutil.move("tiny.safetensors", "moved.safetensors")
    with pytest.raises(SystemExit, match=r"--model\.weights"):
        main(["predict", "photos", "--ckpt_path", "out", "--out", "new"])
    with pytest.raises(SystemExit, match="other weights"):
        main(f"predict photos --ckpt_path out --out new --model.weights {write_weights('o.safetensors', 1)}".split())
    main(["predict", "photos", "--ckpt_path", "out", "--out", "new", "--model.weights", "moved.safetensors"])
    assert read(Path("new/predictions.csv")) == read(Path("out/predictions.csv"))
    with np.load("new/masks.npz") as masks:
        for name, *areas in read(Path("new/codes.csv"))[1:]:
            assert masks[name].mean(axis=(1, 2)) == pytest.approx(np.array(areas, float), abs=1e-6)

    shutil.move("moved.safetensors", "tiny.safetensors")
    main(["fit", "--config", "out/config.yaml"])
    again = Model.load_from_checkpoint(next(Path().rglob("last.ckpt")))
    assert torch.equal(again.class_weights, Model.load_from_checkpoint("out/model.ckpt").class_weights)


def test_a_stamp_on_one_class_is_shown_first_and_flagged(tiny_default):
    for folder, seed in (("photos/train", 0), ("photos/test", 1)):
        for path in (write_photos(Path(folder), seed=seed) / "blue").iterdir():
            (image := Image.open(path)).paste("yellow", (0, 90, 28, 96))
            image.save(path)
    main(["classify", "photos", "--out", "out", "--rank", "10", "--epochs", "2"])
    assert {line[0].split("/")[0] for line in read(Path("out/held_out.csv"))[1:]} == {"test"}
    sections = re.split("For class ", Path("out/report.html").read_text("utf-8"))[1:]
    assert ["It keeps one place" in section for section in sections] == [True, False, False]


@pytest.mark.parametrize(
    ("moves", "options", "model"), [(1, "", "ConceptNBMF"), (0, "", "NBMF"), (1, "--backbone none", "NBMF")]
)
def test_factorize_keeps_whole_image_parts_for_aligned_photos(moves, options, model, tiny_default):
    Path("photos").mkdir()
    for number in range(8):
        scene = np.random.default_rng(number * moves).integers(256, size=(16, 16, 3), dtype=np.uint8)
        scene[number] = 0
        Image.fromarray(scene).resize((128, 96)).save(f"photos/{number}.png")
    main(f"factorize photos --out out --rank 3 --epochs 2 {options}".split())
    assert type(Model.load_from_checkpoint("out/model.ckpt")).__name__ == model
    assert np.shape(read(Path("out/codes.csv"))) == (9, 4)


def test_factorize_on_good_photos_that_are_partly_aligned_lets_predict_find_a_defect(tiny_default):
    rng = np.random.default_rng(0)
    shared = rng.integers(30, 90, (14, 14, 3))
    for number in range(72):
        photo = (shared + rng.integers(30, 80, shared.shape)).repeat(8, axis=0).repeat(8, axis=1)  # r is about 0.6.
        if number == 71:
            photo[24:32, 72:80] = 255
        Path(folder := "good" if number < 60 else "new").mkdir(exist_ok=True)
        Image.fromarray(photo.astype(np.uint8)).save(f"{folder}/{number}.png")
    main(["factorize", "good", "--out", "out", "--rank", "3", "--epochs", "2"])
    main(["predict", "new", "--ckpt_path", "out", "--out", "checked"])
    flagged = [line[0] for line in read(Path("checked/fit.csv"))[1:] if line[2] == "1"]
    assert "71.png" in flagged
    assert len(flagged) <= 2
    with np.load("checked/unexplained.npz") as maps:
        assert divmod(maps["71.png"].argmax(), 14) == (3, 9)


@pytest.mark.parametrize("source", ["photos", "photos.npz"])
@pytest.mark.parametrize(("side", "is_grey", "expected"), [(30, False, True), (30, True, False), (24, False, False)])
def test_only_small_images_in_colour_get_a_backbone(source, side, is_grey, expected, tiny_default):
    images, labels, _ = pictures(6, side)
    images = images[..., :1].repeat(3, axis=3) if is_grey else images
    np.savez("photos.npz", images=images, labels=labels)
    for number, image in enumerate(images):
        Path("photos", str(labels[number])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{labels[number]}/{number}.png")
    data = (NumpyDataModule if source.endswith("npz") else ImageFolderDataModule)(source)
    for classify in (True, False):
        job = with_backbone(Job("photos", data, Path("out"), request=Request(classify, kind="auto")))
        assert (job.request.backbone is not None) == (expected and classify)


def test_an_array_of_photos_in_other_units_gets_a_backbone(tiny_default):
    images, labels, _ = pictures(12)
    np.savez("photos.npz", images=images.astype(np.float32), labels=labels)
    main(["classify", "photos.npz", "--out", "out", "--rank", "8", "--epochs", "2", "--test-size", "3"])
    assert [label == guess for _, label, guess in read(Path("out/held_out.csv"))[1:]] == [True] * 3


def test_a_backbone_is_refused_for_a_table():
    with pytest.raises(SystemExit, match="is a table"):
        main(["classify", str(write_table(Path("sales.csv"), labelled=True)), "--label", "kind", "--backbone", TINY])


def test_the_real_backbone_tells_flowers_apart_from_a_few_photos(real_data):
    """The one test that downloads the default backbone."""
    from qnbmf.estimators import PartsClassifier

    data = ImageFolderDataModule(real_data / "photos/flowers", image_size=224, train_size=40, test_size=50)
    data.setup()
    train, test = data.splits["train"], data.splits["test"]
    classifier = PartsClassifier(random_state=0).fit(train[:][0], labels_of(train))
    assert classifier.score(test[:][0], labels_of(test)) >= 0.84
