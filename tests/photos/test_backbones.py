import logging
import pickle
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import load_file

from qnbmf.errors import InputError
from qnbmf.preprocessing.backbones import Backbone
from tests.photos.examples import TINY, tiny_module, write_weights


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


def test_a_download_is_announced_and_a_failed_one_names_the_ways_out(monkeypatch, caplog):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    with pytest.raises(InputError, match=r"--weights model.safetensors.*--backbone none"):
        Backbone(TINY)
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
