import argparse
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import io, sparse

from qnbmf.cli import main
from qnbmf.cli.sources import add_data_options, open_data
from qnbmf.datamodules import TableDataModule
from qnbmf.datamodules.new_samples import data_arguments
from qnbmf.errors import InputError
from qnbmf.models import NBMF, QuantumKMeans
from qnbmf.preprocessing.scaling import Scaling
from qnbmf.schema import Schema
from qnbmf.training import silent_trainer

RNG = np.random.default_rng(0)
SHOP = pd.DataFrame(RNG.integers(1, 900, (20, 3)), columns=["<script>a", "b", "c"]).assign(
    tier=[1, 2] * 10, who=["007", "=1+1", *map(str, range(100, 118))], label=["x", "y"] * 10
)


def options(*arguments):
    add_data_options(parser := argparse.ArgumentParser())
    return parser.parse_args(arguments)


def train(path, *arguments):
    """Save a model of the data at `path`, and return the codes of that data."""
    datamodule, model, trainer = (
        open_data(path, options(*arguments)),
        NBMF(3, scaling="auto"),
        silent_trainer(max_epochs=3),
    )
    trainer.fit(model, datamodule)
    trainer.save_checkpoint("model.ckpt")
    codes = model(datamodule.splits["predict"][:][0])["codes"].numpy()
    assert len(np.unique(codes, axis=0)) > 1
    return codes


def predict(path):
    main(["predict", path, "--ckpt_path", "model.ckpt", "--out", "out", "--overwrite"])
    written = pd.read_csv("out/codes.csv", dtype={"id": str})
    return written["id"].tolist(), written.iloc[:, 1:].to_numpy()


def test_a_new_table_is_read_as_the_training_one_was():
    SHOP.to_csv("shop.csv", index=False)
    codes = train("shop.csv", "--id", "who", "--category", "tier")
    SHOP.iloc[:, ::-1].assign(label="new").to_excel("swapped.xlsx", index=False)
    ids, found = predict("swapped.xlsx")
    assert ids[:3] == ["007", "'=1+1", "100"]
    np.testing.assert_array_equal(found, codes)
    SHOP[3:4].drop(columns=["who", "label"]).to_csv("one.csv", sep=";", index=False)
    np.testing.assert_array_equal(predict("one.csv")[1], codes[3:4])
    SHOP.assign(b=-SHOP["b"]).to_csv("negative.csv", index=False)
    with pytest.raises(SystemExit, match=r'negative\.csv, row 2, column "b": "-\d+" is negative'):
        predict("negative.csv")


@pytest.mark.parametrize(
    ("content", "lines"),
    [("tea,jam\negg\njam,tea,egg\ntea\n", 1), ("user,item,rating\n1,5,2\n1,6,4.5\n2,5,1\n3,6,3\n3,7,5\n", 3)],
    ids=["baskets", "long"],
)
def test_the_layout_travels_in_the_checkpoint(content, lines):
    Path("all.csv").write_text(content)
    Path("one.csv").write_text("".join(content.splitlines(keepends=True)[:lines]))
    codes = train("all.csv")
    np.testing.assert_array_equal(predict("one.csv")[1], codes[:1])


def test_images_of_16_bits_and_any_folder_give_the_codes_of_8():
    for index, pixels in enumerate(RNG.integers(0, 2, (8, 10, 10), dtype=np.uint8) * 200):
        for name, form in {f"low/{'ab'[index // 4]}": pixels, "high/new": pixels.astype(np.uint16) * 257}.items():
            Path(name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(form).save(f"{name}/{index}.png")
    codes = train("low", "--image-size", "6")
    ids, found = predict("high")
    assert ids[0] == "new/0.png"
    np.testing.assert_array_equal(found, codes)
    np.testing.assert_array_equal(predict("high/new/2.png")[1], codes[2:3])
    np.testing.assert_array_equal(train("high", "--image-size", "6"), codes)


def test_nan_in_a_numpy_file_is_missing_only_on_request():
    np.save("a.npy", np.where(np.arange(36).reshape(9, 4) == 6, np.nan, RNG.random((9, 4))))
    with pytest.raises(InputError, match=r"sample 1, feature 2 .* not a number.*--missing"):
        train("a.npy")
    codes = train("a.npy", "--missing")
    np.testing.assert_array_equal(predict("a.npy")[1], codes)


def test_options_reach_the_datamodule_or_are_refused():
    Path("t.csv").write_text("a,b\n-1,2\n3,4\n")
    with pytest.raises(InputError, match="--scale minmax"):
        open_data("t.csv", options()).setup()
    table = open_data("t.csv", options("--scale", "minmax", "--ignore", "b"))
    assert table.config()["init_args"] == {"path": "t.csv", "ignore": ["b"], "allow_negative": True}
    with pytest.raises(InputError, match="--image-size does not apply to tables"):
        open_data("t.csv", options("--image-size", "8"))
    with pytest.raises(InputError, match="There is no file or folder"):
        open_data("nothing.csv", options())
    assert [options("--scale", name).scale for name in typing.get_args(Scaling)] == list(typing.get_args(Scaling))


def test_text_and_10x_folders_are_tables_to_the_commands():
    messages = [" ".join(RNG.choice(["prize", "lunch", "cash", "café"], 3)) for _ in range(20)]
    SHOP.assign(message=messages).to_csv("shop.csv", index=False)
    codes = train("shop.csv", "--text", "message")
    pd.DataFrame({"message": messages}).to_csv("new.csv", index=False)
    np.testing.assert_array_equal(predict("new.csv")[1], codes)
    Path("cells").mkdir()
    io.mmwrite("cells/matrix.mtx", sparse.coo_array(RNG.poisson(1, (6, 9))))
    Path("cells/barcodes.tsv").write_bytes("".join(f"AAC{cell}\n" for cell in range(9)).encode())
    Path("cells/genes.tsv").write_bytes("".join(f"ENSG{gene}\tG{gene}\n" for gene in range(6)).encode())
    codes = train("cells")
    ids, found = predict("cells")
    assert (ids[0], found.tolist()) == ("AAC0", codes.tolist())


def test_times_a_second_apart_reach_k_means_apart():
    Path("t.csv").write_bytes(b"t,u\n1700000000,1\n1700000001,1\n1700000020,1\n1700000021,1\n")
    datamodule, model, trainer = open_data("t.csv", options()), QuantumKMeans(2), silent_trainer(max_epochs=5)
    trainer.fit(model, datamodule)
    first, second, third, fourth = trainer.predict(model, datamodule)[0]["clusters"].tolist()
    assert first == second != third == fourth


@pytest.mark.parametrize(
    ("reading", "features", "content", "expected"),
    [
        ({"layout": "wide", "text_column": "text"}, ("बस", "सरक"), "text\nसरकार बस\n", [[1, 1]]),
        (
            {"layout": "long", "id_column": "user", "feature_column": "item", "value_column": "qty", "absent": "zero"},
            ("jam", "tea"),
            "user,item,qty\n1,tea,-2\n1,jam,3\n",
            [[3, -2]],
        ),
    ],
    ids=["words that broke at a vowel sign", "negative quantities"],
)
def test_a_checkpoint_of_version_0_2_reads_new_files_as_it_did(reading, features, content, expected):
    Path("new.csv").write_bytes(content.encode())
    state = {"format": 2, "seed": 0, "reading": reading | {"header": True}}
    described = data_arguments(Path("new.csv"), {"TableDataModule": state})
    table = TableDataModule(**described["init_args"])
    assert table.read(Schema((2,), feature_names=features)).samples.data.toarray().tolist() == expected
