import os
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from qnbmf import progress
from qnbmf.datamodules import ImageFolderDataModule, limits, pixels, resizing
from qnbmf.errors import InputError
from qnbmf.estimators.images import pixel_range, stacked
from qnbmf.models import NBMF
from qnbmf.schema import Schema
from qnbmf.training import silent_trainer
from tests.datamodules.pictures import GREY, opened, pixels_of, save, save_distinct


@pytest.mark.parametrize("size", [None, 4, (12, 5)])
def test_every_depth_and_format_gives_the_same_pixels(size):
    deep = GREY.astype(np.uint16) * 257
    forms = {"a.png": GREY, "b.png": deep, "c.tif": deep, "d.pgm": deep, "e.bmp": np.dstack([GREY] * 3)}
    for name, values in (forms | {"f.TIFF": GREY / np.float32(255), "g.gif": GREY}).items():
        save(f"set/{name}", values)
    found = pixels_of(image_size=size)
    assert found.shape[:2] == (7, 1)
    assert (found == found[0]).all()
    if size is None:
        np.testing.assert_array_equal(found[0, 0], GREY / np.float32(255))


def test_sixteen_bits_keep_what_eight_would_lose():
    save("set/a.png", np.array([[1, 2]], np.uint16))
    np.testing.assert_allclose(pixels_of().ravel() * 65535, [1, 2], rtol=1e-6)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "jpg"])
def test_a_rotation_tag_is_obeyed(suffix):
    (tags := Image.Exif())[0x0112] = 6
    save(f"set/a.{suffix}", np.rot90(GREY), exif=tags, lossless=True, quality=100)
    np.testing.assert_allclose(pixels_of()[0, 0], GREY / 255, atol=0.02)


def test_one_image_in_colour_makes_all_colour_and_transparency_is_white():
    save("set/1.png")
    save("set/2.png", np.full((600, 900, 4), (255, 0, 0, 255), np.uint8))
    save("set/10.png", np.full((6, 9, 4), (0, 0, 0, 51), np.uint8))
    found = pixels_of()
    assert found.shape == (3, 3, 6, 9)
    np.testing.assert_allclose(found[:, :, 0, 0], [[GREY[0, 0] / 255] * 3, [1, 0, 0], [0.8] * 3], atol=1e-6)
    np.testing.assert_allclose(pixels_of(colour=False)[1], 0.299, atol=1e-4)
    assert pixels_of("set/2.png").shape == (1, 3, 43, 64)


def test_a_white_drawing_on_nothing_does_not_vanish():
    save("set/a.png", np.dstack([np.full_like(GREY, 255), GREY]))
    np.testing.assert_allclose(pixels_of()[0, 0], GREY / 255, atol=1e-6)


def test_folders_are_classes_and_hidden_ones_are_skipped():
    for name in ["cat/1.png", "dog/deep/2.png", ".ipynb_checkpoints/3.png", "__MACOSX/4.png", "cat/._1.png"]:
        save(f"set/pets/{name}")
    Path("set/pets/cat/notes.txt").write_text("hello", "utf-8")
    Path("set/pets/dog/loop").symlink_to(Path("set").resolve())
    save("set/pets/cat/.old.png")
    images = opened()
    assert images.schema.class_names == ("cat", "dog")
    assert images.notes[2] == 'Skipped 1 hidden image: "pets/cat/.old.png".'
    assert images.splits["train"].names.tolist() == ["pets/cat/1.png", "pets/dog/deep/2.png"]
    assert "2 hidden folders" in images.notes[0]
    assert "notes.txt" in images.notes[1]
    assert opened(labelled=False).schema.classes == 0


def test_classes_match_by_name_across_splits():
    save_distinct("train/ant/1.png", "train/bee/2.png", "train/cat/3.png", "Test/Cat/4.png", "valid/bee/5.png")
    splits = opened().splits
    assert 'Took the folder "Cat" as the class "cat".' in opened().notes
    assert [splits[name][:][1].tolist() for name in ("train", "val", "test")] == [[0, 1, 2], [1], [2]]
    save("set/Test/owl/6.png")
    with pytest.raises(InputError, match='has the class "owl"'):
        opened()


def test_a_patient_stays_in_one_split():
    for patient in range(10):
        for scan in range(3):
            save_distinct(f"{'ab'[patient % 2]}/p{patient}_{scan}.png")
    splits = opened(group=r"(p\d+)_", test_size=0.2, val_size=0.2).splits
    patients = [{name[2:4] for name in splits[split].names} for split in ("train", "val", "test")]
    assert [len(own) for own in patients] == [6, 2, 2]
    assert len(set().union(*patients)) == 10
    assert splits["test"][:][1].bincount().tolist() == [3, 3]
    save("own/train/a/p1_0.png")
    save("own/test/a/p1_1.png")
    with pytest.raises(InputError, match='"p1" lies in two splits'):
        opened("own", group=r"p\d+")


@pytest.mark.parametrize("kept", [0, 60])
def test_an_unreadable_file_is_named(kept):
    save("set/good.png")
    Path("set/cut.png").write_bytes(Path("set/good.png").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut\.png cannot be read"):
        opened()


def test_a_folder_that_cannot_be_used_says_why(monkeypatch):
    Path("set").mkdir()
    with pytest.raises(InputError, match="holds no images"):
        opened()
    save("set/a/1.png")
    with pytest.raises(InputError, match="needs 4,097 pixels a side, and the limit is 4,096"):
        opened(image_size=4097)
    with pytest.raises(InputError, match="needs 1,002,001 features"):
        silent_trainer().fit(NBMF(1), ImageFolderDataModule("set", 1001))
    with pytest.raises(InputError, match="finds nothing in a/1"):
        opened(group="patient")
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 50)
    with pytest.raises(InputError, match=r"1\.png needs 54 pixels"):
        opened()
    save("set/loose.png")
    with pytest.raises(InputError, match=r'1 image in none: "loose\.png"'):
        opened()


@pytest.fixture
def decoded(monkeypatch):
    """The name of each file that is decoded, and what the progress line says meanwhile."""
    calls, read = [], pixels.read_pixels
    monkeypatch.setattr(
        pixels, "read_pixels", lambda path, *rest: calls.append((path.name, progress.current())) or read(path, *rest)
    )
    return calls


def test_what_does_not_fit_the_cache_is_decoded_for_each_batch(decoded):
    save_distinct(*(f"{index}.png" for index in range(5)))
    whole = pixels_of()
    assert decoded == [(f"{index}.png", f"Reading images: {index} of 5") for index in range(5)]
    assert progress.current() is None
    decoded.clear()
    samples = opened(cache_mb=2.5 * GREY.size * 2 / 1e6).splits["train"]
    assert [name for name, _ in decoded] == ["0.png", "1.png"]
    np.testing.assert_array_equal(samples[np.array([4, 0, 3])][0], whole[[4, 0, 3]])
    assert [name for name, _ in decoded[2:]] == ["4.png", "3.png"]
    save("set/9.png", np.dstack([GREY, GREY, 0 * GREY]))
    np.testing.assert_array_equal(pixels_of(cache_mb=0)[:5], whole.repeat(3, axis=1))


def test_the_native_size_comes_from_headers_alone(decoded):
    for index, size in enumerate([(30, 20), (400, 300), (40, 90)]):
        save(f"set/{index}.jpg", Image.new("RGB", size))
    assert (ImageFolderDataModule("set").native_size(), decoded) == (40, [])


def test_threads_keep_photos_in_order_and_close_to_a_full_decode(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    for index in range(4):
        coarse = np.random.default_rng(index).integers(0, 256, (4, 4, 3), np.uint8)
        save(f"set/{index}.jpg", Image.fromarray(coarse).resize((800, 600)))
    for index, found in enumerate(pixels_of(image_size=96)):
        with Image.open(f"set/{index}.jpg") as photo:
            expected = np.asarray(photo.resize((96, 96), Image.Resampling.BILINEAR)) / 255
        np.testing.assert_allclose(found.transpose(1, 2, 0), expected, atol=0.02)


@given(
    st.sampled_from(["stretch", "crop", "pad"]),
    st.integers(1, 8),
    st.sampled_from([(8, 8), (4, 12), (24, 8), (32, 48)]),
    st.sampled_from([30, 10**6]),
)
def test_resizing_in_strips_agrees_with_pillow_in_every_orientation(resize, orientation, size, strip):
    (tags := Image.Exif())[0x0112] = orientation
    save("a.png", np.random.default_rng(0).integers(0, 256, (16, 32, 3), np.uint8), exif=tags)
    with Image.open("a.png") as image:
        method = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}[resize]
        expected = np.asarray(method(ImageOps.exif_transpose(image), size[::-1], Image.Resampling.BILINEAR)) / 255
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resizing, "_STRIP_PIXELS", strip)
        found = pixels_of("a.png", image_size=size, resize=resize)[0]
    np.testing.assert_allclose(found.transpose(1, 2, 0), expected, atol=0.006)


def test_a_large_transparent_image_is_never_held_as_floats(monkeypatch):
    save("a.png", Image.new("RGBA", (1500, 1500), (255, 0, 0, 51)))
    monkeypatch.setattr("qnbmf.datamodules.resizing._STRIP_PIXELS", 2**15)
    tracemalloc.start()
    found = pixels_of("a.png")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * 1500 * 4
    np.testing.assert_allclose(found[0, :, 5, 5], [1, 0.8, 0.8], atol=1e-4)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("pets/train/{}", "pets/test/{}"),
        ("training_set/{}", "test_set/{}"),
        ("zip/Training Data/{}", "zip/TestImages/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("train/images/{}", "test/images/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_splits_are_found_as_people_name_and_nest_them(train, test):
    save_distinct(*(f"{split.format(pet)}/0.png" for split in (train, test) for pet in ("cat", "dog")))
    images = opened()
    assert images.class_names == ("cat", "dog")
    assert images.splits["test"].names.tolist() == [f"{test.format(pet)}/0.png" for pet in ("cat", "dog")]
    assert images.splits["test"][:][1].tolist() == images.splits["train"][:][1].tolist() == [0, 1]
    assert "own splits" in images.notes[0]


@pytest.mark.parametrize("classes", [("bus", "train"), ("control", "test"), ("freight_train", "oval", "test_tube")])
def test_a_class_may_be_called_like_a_split(classes):
    save_distinct(*(f"{name}/0.png" for name in classes))
    assert opened().class_names == classes


@pytest.mark.parametrize(
    ("folders", "message"),
    [(["a/train/x", "a/test/x", "a/new"], "a/new/0.png lies outside"), (["val/x", "test/x"], "no train folder")],
)
def test_splits_that_leave_a_doubt_are_refused(folders, message):
    save_distinct(*(f"{folder}/0.png" for folder in folders))
    with pytest.raises(InputError, match=message):
        opened()


@pytest.mark.parametrize(
    "folders",
    [
        "entrenamiento/olmo entrenamiento/roble prueba/olmo prueba/roble",
        "zip/学習/猫 zip/学習/犬 zip/検証/猫 zip/検証/犬 zip/評価/猫 zip/評価/犬",
        "apprentissage/Chat apprentissage/chien apprentissage/oie essai/chat",
        "lernen/lernen/a lernen/lernen/b prüfen/prüfen/a prüfen/prüfen/b",
        "treino/a/p1 treino/b/p2 prova/a/p3 prova/b/p4",
        "olmo/entrenamiento olmo/prueba roble/entrenamiento roble/prueba",
    ],
)
def test_splits_in_another_language_never_become_classes(folders):
    save_distinct(*(f"{folder}/{index}.png" for index, folder in enumerate(folders.split())))
    for group in None, r"(\d)\.png":
        with pytest.raises(InputError, match="hold the same subfolders"):
            opened(group=group)


@pytest.mark.parametrize(
    ("folders", "settings"),
    [
        ("a/images b/images", {}),
        ("a/indoor a/kittens b/indoor b/puppies", {}),
        ("a/day a/night b", {}),
        ("train/a/day train/a/night train/b/day train/b/night", {}),
        ("a/p1 a/p2 b/p1 b/p2", {"group": r"p(\d)"}),
    ],
)
def test_classes_may_have_subfolders_where_they_leave_no_doubt(folders, settings):
    save_distinct(*(f"{folder}/{index}.png" for folder in folders.split() for index in range(2)))
    images = opened(test_size=0.5, **settings)
    assert images.class_names == ("a", "b")
    assert len(images.splits["test"]) == len(folders.split())


def test_a_trained_model_settles_which_folders_are_classes():
    save_distinct("a/day/0.png", "a/night/0.png", "b/day/0.png", "b/night/0.png")
    source = ImageFolderDataModule("set").read(Schema((1, 6, 9), ("a", "b"), unit_pixels=True))
    assert source.samples.labels.tolist() == [0, 0, 1, 1]


@given(
    dtype=st.sampled_from(["i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"]),
    byteorder=st.sampled_from("<>"),
    compression=st.sampled_from([None, "lzw", "zlib", "zstd"]),
    layout=st.sampled_from(["minisblack", "miniswhite", "contig", "separate"]),
    orientation=st.integers(1, 8),
    options=st.sampled_from([{}, {"bigtiff": True}, {"tile": (16, 16)}, {"rowsperstrip": 2}]),
)
def test_a_tiff_of_any_type_and_layout_gives_its_values(dtype, byteorder, compression, layout, orientation, options):
    black, white = {"u2": (0, 65535), "u4": (0, 2**32 - 1)}.get(dtype, (-100, 120))
    is_grey = layout.startswith("minis")
    values = np.random.default_rng(0).integers(black, white, (1 if is_grey else 3, 6, 9))
    values[0, 0, :2] = black, white
    stored = values.transpose(1, 2, 0) if layout == "contig" else values.squeeze()
    colours = {"photometric": layout} if is_grey else {"photometric": "rgb", "planarconfig": layout}
    settings = {"byteorder": byteorder, "compression": compression, "extratags": [(274, "H", 1, orientation)]}
    tifffile.imwrite("a.tif", stored.astype(dtype), **colours, **settings, **options)
    expected = [Image.fromarray(plane) for plane in ((values - black) / (white - black)).astype("f4")]
    for plane in expected:
        plane.getexif()[0x0112] = orientation
    expected = np.stack([ImageOps.exif_transpose(plane) for plane in expected])
    np.testing.assert_allclose(pixels_of("a.tif")[0], 1 - expected if layout == "miniswhite" else expected, atol=1e-5)


def test_a_deep_tiff_is_transparent_or_a_stack_as_any_other():
    frames = np.full((2, 3, 3, 4), (65535, 0, 0, 13107), np.uint16)
    frames[1] = 0
    tifffile.imwrite("a.tif", frames, photometric="rgb")
    np.testing.assert_allclose(pixels_of("a.tif")[0, :, 0, 0], [1, 0.8, 0.8], atol=1e-4)
    assert opened("a.tif").notes == ['Read only the first frame of 1 file: "a.tif".']


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_a_tiff_of_many_bands_is_refused_with_the_cause(dtype, layout):
    tifffile.imwrite("a.tif", np.ones((5, 5, 5), dtype), photometric="minisblack", planarconfig=layout)
    with pytest.raises(InputError, match=f"it has 5 channels of {dtype}"):
        opened("a.tif")


@pytest.mark.parametrize("kept", [2, 6, 40, -20])
def test_a_cut_tiff_is_named(kept):
    tifffile.imwrite("a.tif", GREY.astype("f8"))
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"a\.tif cannot be read"):
        opened("a.tif")


def test_big_endian_images_in_memory_have_the_white_of_their_type():
    images = [(GREY // 2 * np.uint16(257)).astype(">u2")]
    np.testing.assert_array_equal(stacked(images, GREY.shape, *pixel_range(images))[0, 0], GREY // 2)


def test_white_is_zero_at_sixteen_bits_as_at_eight():
    save("set/8.tif", tiffinfo={262: 0})  # Pillow inverts these as it saves them.
    save("set/16.tif", (255 - GREY).astype(np.uint16) * 257, tiffinfo={262: 0})
    np.testing.assert_allclose(pixels_of()[:, 0], [GREY / 255] * 2, atol=1e-6)


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 600, "f4"), (-5, 5, "f4"), (0, 1e-6, "f4"), (-1000, 3000, "i4")]
)
def test_floats_are_scaled_over_the_set_and_a_checkpoint_keeps_the_scale(low, high, dtype):
    middle = (low + high) / 2
    save("set/a.tif", np.array([[low, middle]], dtype))
    save("set/b.tif", np.array([[middle, high]], dtype))
    images = opened()
    np.testing.assert_allclose(pixels_of().ravel(), [0, 0.5, 0.5, 1], atol=1e-4)
    assert '"a.tif", "b.tif"' in images.notes[0]
    save("new/c.tif", np.array([[middle, 2 * high]], dtype))
    (new := opened("new")).load_state_dict(images.state_dict())
    np.testing.assert_allclose(new.splits["predict"][:][0].ravel(), [0.5, 1], atol=1e-4)
    assert "Clipped" in new.notes[0]
    save("set/gap.tif", np.array([[np.nan, 1]], "f4"))
    with pytest.raises(InputError, match=r'NaN or infinite pixels in "gap\.tif"'):
        opened()


def test_a_checkpoint_keeps_the_way_of_resizing():
    save("set/a.png")
    padded, new = opened(image_size=9, resize="pad"), opened(image_size=9)
    new.load_state_dict(padded.state_dict())
    np.testing.assert_allclose(new.splits["predict"][0][0][0], np.pad(GREY / 255, [(1, 2), (0, 0)]), atol=1e-6)


@pytest.mark.parametrize("suffix", ["tif", "gif"])
def test_dropped_frames_are_noted(suffix):
    save(f"set/stack.{suffix}", save_all=True, append_images=[Image.fromarray(255 - GREY)])
    np.testing.assert_allclose(pixels_of()[0, 0], GREY / 255, atol=1e-6)
    assert opened().notes == [f'Read only the first frame of 1 file: "stack.{suffix}".']


@pytest.mark.parametrize(("channels", "colour_type"), [(3, 2), (4, 6), (2, 4)])
def test_a_deep_colour_png_keeps_all_its_levels(channels, colour_type):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    values = np.random.default_rng(0).integers(0, 1024, (2, 5, channels)).astype(">u2")
    colours = 3 if channels > 2 else 1
    values[..., colours:] = 65535
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 5, 2, 16, colour_type, 0, 0, 0))
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b""))
    np.testing.assert_allclose(pixels_of("a.png")[0].transpose(1, 2, 0) * 65535, values[..., :colours], atol=0.01)


def test_deep_colour_that_loses_bits_is_noted():
    Path("a.ppm").write_bytes(b"P6 1 1 65535 " + struct.pack(">3H", 1000, 0, 0))
    assert 'only 8 bits of the deeper colour in 1 file: "a.ppm"' in opened("a.ppm").notes[0]


@pytest.mark.skipif(os.name == "nt", reason="Names are Unicode on Windows")
def test_names_that_are_not_utf8_become_text():
    try:
        save_distinct(os.fsdecode(b"th\xe9/caf\xe9.png"), "thé/café.png")
    except OSError:
        pytest.skip("This file system takes only UTF-8")
    images = opened()
    assert set(images.splits["train"].names) == {r"th\xe9/caf\xe9.png", "thé/café.png"}
    assert images.class_names == (r"th\xe9", "thé")
    assert "not UTF-8" in images.notes[0]
