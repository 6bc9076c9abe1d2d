import logging
import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from qnbmf.cli import main
from qnbmf.errors import InputError
from qnbmf.preprocessing.backbones import Backbone
from tests.cli.results import read
from tests.photos.examples import TINY, tiny_module, write_photos, write_weights


def test_tokens_are_timms_own_from_either_kind_of_file():
    network, images = timm.create_model(TINY).eval(), torch.rand(2, 3, 160, 160)
    network.load_state_dict(weights := load_file(write_weights("tiny.safetensors")))
    torch.save(weights, "tiny.pth")
    first, second = Backbone(TINY, "tiny.safetensors", 160), Backbone(TINY, "tiny.pth", 90)
    expected = network.forward_features((images - 0.5) / 0.5)
    torch.testing.assert_close(first(images).float(), expected, rtol=0.01, atol=0.01)
    assert (first.grid, second.grid) == ((10, 10), (6, 6))
    assert first.digest == second.digest != Backbone(TINY, write_weights("other.safetensors", 1)).digest


class Planted:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize(
    "content",
    [{"weight": Planted()}, {"weight": torch.ones(3)}, {}, "text"],
    ids=["code", "other weights", "empty", "text"],
)
def test_a_file_with_code_or_other_weights_is_refused(content):
    torch.save(content, "bad.pth")
    with pytest.raises(InputError, match="does not hold the weights"):
        Backbone(TINY, "bad.pth")
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["hf-hub:someone/model", "resnet18.no_such_tag", "absent.safetensors"])
def test_only_timms_own_names_are_taken(name):
    with pytest.raises(InputError, match="no file, and no timm model"):
        Backbone(name)


def test_a_module_must_keep_its_grid():
    with pytest.raises(InputError, match=r"returned shape \(1, 2352\)"):
        Backbone(torch.nn.Sequential(tiny_module(), torch.nn.Flatten()))


class Wrapped(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, images):
        return self.network.forward_features(images)


SWIN = {"img_size": 128, "depths": (1, 1, 1, 1), "embed_dim": 24, "window_size": 4}
GRIDS = {
    "class token": (TINY, {"img_size": 64}, (4, 4)),
    "registers": (TINY, {"img_size": 64, "reg_tokens": 4, "class_token": False, "global_pool": "avg"}, (4, 4)),
    "as many others as fill a square": (TINY, {"img_size": 32, "reg_tokens": 4}, (2, 2)),
    "distilled": ("deit_tiny_distilled_patch16_224", {"img_size": 64, "depth": 1}, (4, 4)),
    "xcit": ("xcit_nano_12_p16_224", {"img_size": 64, "depth": 1}, (4, 4)),
    "swin": ("swin_tiny_patch4_window7_224", SWIN, (4, 4)),
    "no class token": ("resmlp_12_224", {"img_size": 64}, (4, 4)),
    "convnext": ("test_convnext", {}, (4, 4)),
}


def moved_cell(backbone):
    """Return the cell whose token moves most when the top right corner of a flat image changes."""
    images = torch.full((2, 3, *backbone.size), 0.5)
    height, width = (side // cells // 2 for side, cells in zip(backbone.size, backbone.grid, strict=True))
    images[1, :, :height, -width:] = torch.rand(3, height, width)
    before, after = backbone(images).float()[:, 1:]
    return divmod(int((after - before).norm(dim=1).argmax()), backbone.grid[1])


@pytest.mark.parametrize("wrap", [Wrapped, lambda network: network], ids=["wrapped", "bare"])
@pytest.mark.parametrize(("name", "options", "grid"), GRIDS.values(), ids=GRIDS)
def test_a_corner_of_the_image_is_that_corner_of_the_grid(name, options, grid, wrap):
    network = timm.create_model(name, **options)
    backbone = Backbone(wrap(network), side=options.get("img_size", 128))
    assert (backbone.grid, backbone.width) == (grid, network.num_features)
    assert moved_cell(backbone) == (0, grid[1] - 1)


def test_a_transformer_for_oblong_images_keeps_its_grid_or_is_refused():
    backbone = Backbone(timm.create_model(TINY, img_size=(32, 128)))
    assert (backbone.grid, moved_cell(backbone)) == ((2, 8), (0, 7))
    with pytest.raises(InputError, match="Build it for a square image"):
        Backbone(timm.create_model("xcit_nano_12_p16_224", img_size=(32, 128), depth=1))


@pytest.mark.parametrize("class_token", [True, False])
def test_the_summary_is_what_timm_pools_and_never_a_register(class_token):
    pool = "token" if class_token else "avg"
    network = timm.create_model(TINY, img_size=64, reg_tokens=4, class_token=class_token, global_pool=pool).eval()
    images = torch.rand(2, 3, 64, 64)
    expected = network.pool(network.forward_features(images))
    torch.testing.assert_close(
        Backbone(Wrapped(network), side=64)(images)[:, 0].float(), expected, rtol=0.01, atol=0.01
    )
    torch.testing.assert_close(Backbone(network)(images / 2 + 0.5)[:, 0].float(), expected, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("name", ["pit_ti_224", "pit_ti_distilled_224", None])
def test_a_network_that_describes_only_the_whole_image_is_refused(name):
    network = timm.create_model(name, img_size=64) if name else torch.nn.AdaptiveAvgPool2d(1)
    with pytest.raises(InputError, match="describes only the whole image"):
        Backbone(network)


def test_weights_load_through_the_hubs_link_and_from_its_file_without_a_suffix():
    Path("model.safetensors").symlink_to(write_weights("0a1b2c"))
    expected = Backbone(TINY, write_weights("plain.safetensors")).digest
    assert [Backbone(TINY, file).digest for file in ("model.safetensors", "0a1b2c")] == [expected] * 2


@pytest.mark.parametrize("name", [TINY, "test_resnet", "test_convnext", "xcit_nano_12_p16_224"])
@pytest.mark.parametrize("head", ["none", "three classes", "two layers"])
def test_a_fine_tuned_network_loads_with_any_head(name, head):
    network = timm.create_model(name, num_classes=0 if head == "none" else 3).eval()
    if head == "two layers":
        layers = torch.nn.Sequential(torch.nn.Linear(network.num_features, 5), torch.nn.Linear(5, 3))
        network.set_submodule(network.pretrained_cfg["classifier"], layers)
    torch.save(network.state_dict(), "tuned.pth")
    images, side = torch.rand(1, 3, 32, 32), network.pretrained_cfg["input_size"][1]
    assert torch.equal(Backbone(name, "tuned.pth", side)(images), Backbone(network, side=side)(images))


def test_no_layer_but_the_head_may_be_missing():
    weights = timm.create_model(TINY, num_classes=3).state_dict()
    del weights["blocks.0.mlp.fc1.weight"]
    save_file(weights, "part.safetensors")
    with pytest.raises(InputError, match="does not hold the weights"):
        Backbone(TINY, "part.safetensors")


@pytest.fixture
def offline(monkeypatch):
    def fail(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", fail)


def advised_option(command):
    """Return the option that `command` is told to use when it fails."""
    with pytest.raises(SystemExit, match="could not be downloaded") as failure:
        main(command)
    return re.search(rf"(--\S+) FILE for [^-.]*{command[0]}", str(failure.value))[1]


def test_the_advice_without_a_network_works_for_training_and_for_predict(offline, monkeypatch):
    write_photos(Path("photos"), count=6)
    weights = write_weights("model.safetensors")
    train = f"factorize photos --backbone {TINY} --image-size 32 --rank 4 --epochs 1 --out".split()
    with monkeypatch.context() as online:
        online.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: weights)
        main([*train, "online"])
    for command in [*train, "trained"], ["predict", "photos", "--ckpt_path", "online", "--out", "predicted"]:
        main([*command, advised_option(command), weights])
        assert read(Path(command[-1], "codes.csv")) == read(Path("online/codes.csv"))


def test_a_download_is_announced(offline, monkeypatch, caplog):
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda _: SimpleNamespace(size=88_240_000))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: write_weights("fetched.safetensors"))
    with caplog.at_level(logging.WARNING):
        Backbone(TINY)
    assert f"{TINY} once: 88 MB" in caplog.text


def test_cached_tokens_are_the_same_and_cost_no_second_pass():
    backbone, images, seen = Backbone(tiny_module(), side=32), torch.rand(5, 1, 20, 40), []
    expected = backbone(images)
    with backbone.caching():
        backbone(images[3:])
        assert torch.equal(pickle.loads(pickle.dumps(backbone))(images), expected)
        backbone._network.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
        assert torch.equal(backbone(images), expected)
        assert torch.equal(backbone(images.flip(0)), expected.flip(0))
    assert sum(seen) == 3
