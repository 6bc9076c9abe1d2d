"""Frozen networks that turn an image into a grid of features."""

import contextlib
import copy
import hashlib
import logging
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from qnbmf.errors import InputError
from qnbmf.progress import activity

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_SIDE = 224

_WEIGHTS_FILE = "model.safetensors"
_PIXELS_AT_ONCE = 4 * DEFAULT_SIDE**2
_logger = logging.getLogger("qnbmf.backbones")


class Backbone:
    """Maps images with pixels from 0 to 1 to *tokens*: a summary of the image, then one for each cell of a grid.

    The summary is a transformer's class token, and otherwise the mean of the cells. A backbone is no `nn.Module`, so
    that a model's checkpoint, optimizer and precision leave it alone. It runs in float32, on a GPU if there is one.

    Args:
        network: The name of a timm model; a file with the weights of the default one; or an `nn.Module`, which is
            copied. A module that is not from timm is given RGB pixels from 0 to 1. It returns a map (images, width,
            rows, columns), or tokens (images, count, width) whose last ones form a square grid.
        weights: For a name, a `.safetensors` file or a PyTorch state dict, in place of a download.
        side: Images are stretched to a square of this side, rounded to whole patches.

    Attributes:
        source: The timm name with its tag, or None for a module.
        digest: The SHA-256 of the weights.
        grid: The rows and columns of cells.
        width: The length of a token.
    """

    def __init__(
        self,
        network: str | Path | nn.Module = DEFAULT_BACKBONE,
        weights: str | Path | None = None,
        side: int = DEFAULT_SIDE,
    ) -> None:
        self.source: str | None = None
        self.weights: str | None = None
        if isinstance(network, nn.Module):
            if weights is not None:
                raise InputError("weights go with the name of a backbone. A module brings its own.")
            module = copy.deepcopy(network).float().cpu()
            self.digest = _digest(module.state_dict())
        else:
            self.source, self.weights = name_and_weights(network, weights)
            with activity(f"Loading {self.source}"), torch.random.fork_rng(devices=[]):
                module, self.digest = _pretrained(self.source, self.weights, side)
        self.name, self.side, self.size = self.source or type(network).__name__, side, _input_size(module, side)
        self._network: Any = module.float().eval().requires_grad_(False)
        self._is_timm = hasattr(module, "pretrained_cfg") and hasattr(module, "forward_features")
        self._cache: _Cache | None = None
        self.width, rows, columns = self._maps(torch.zeros(1, 3, *self.size))[1].shape[1:]
        self.grid = rows, columns

    def __call__(self, images: Tensor) -> Tensor:
        """Return the tokens of `images` in bfloat16, shape (images, 1 + cells, width)."""
        tokens = images.new_empty(len(images), 1 + math.prod(self.grid), self.width, dtype=torch.bfloat16)
        cache = self._cache
        new = [index for index, image in enumerate(images) if not (cache and cache.read(image, tokens[index]))]
        at_once = max(1, _PIXELS_AT_ONCE // math.prod(self.size))
        for first in range(0, len(new), at_once):
            chosen = new[first : first + at_once]
            summaries, maps = self._maps(images[chosen])
            tokens[chosen] = torch.cat([summaries[:, None], maps.flatten(2).mT], dim=1).to(tokens)
            if cache:
                for index in chosen:
                    cache.write(images[index], tokens[index])
        return tokens

    @contextlib.contextmanager
    def caching(self) -> Iterator[None]:
        """Within the block, each image passes the network once. Its tokens wait in a temporary file."""
        if self._cache is not None:
            yield
            return
        with tempfile.TemporaryFile() as file:
            self._cache = _Cache(file)
            try:
                yield
            finally:
                self._cache = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cache": None, "_network": self._network.cpu()}

    @torch.no_grad()
    def _maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summaries (images, width) and the maps (images, width, rows, columns)."""
        gpu = torch.accelerator.current_accelerator(check_available=True)
        device = gpu if gpu and images.is_cpu else images.device
        with torch.inference_mode(False), torch.no_grad():  # The moved weights must outlive a prediction's mode.
            network = self._network.to(device)
        pixels = functional.interpolate(as_rgb(images.float()), self.size, mode="bilinear", antialias=True).to(device)
        with torch.autocast(device.type, enabled=False):
            if self._is_timm:
                mean, std = (pixels.new_tensor(network.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
                output = network.forward_features((pixels - mean) / std)
            else:
                output = network(pixels)
        if not isinstance(output, Tensor) or output.ndim not in (3, 4):
            found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise InputError(
                f"A backbone must return a map (images, width, rows, columns) or tokens (images, count, width), and "
                f"{self.name} returned {found}. Leave out its pooling and its head."
            )
        if not output.isfinite().all():
            raise InputError(f"The backbone {self.name} returned values that are not finite. Check its weights.")
        if output.ndim == 4:
            maps = output.movedim(3, 1) if getattr(network, "output_fmt", None) == "NHWC" else output
            return maps.mean(dim=(2, 3)), maps
        side = math.isqrt(output.shape[1])
        maps = output[:, -(side**2) :].mT.unflatten(2, (side, side))
        return output[:, 0] if output.shape[1] > side**2 else output.mean(dim=1), maps


class _Cache:
    """Tokens in a file, under a hash of their image, so that memory does not grow with the images."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: dict[bytes, int] = {}

    def read(self, image: Tensor, tokens: Tensor) -> bool:
        """Fill `tokens` and return True if `image` is known."""
        if (offset := self._offsets.get(self._key(image))) is None:
            return False
        self._file.seek(offset)
        tokens.copy_(torch.frombuffer(bytearray(self._file.read(tokens.nbytes)), dtype=tokens.dtype).view_as(tokens))
        return True

    def write(self, image: Tensor, tokens: Tensor) -> None:
        self._offsets[self._key(image)] = self._file.seek(0, 2)
        self._file.write(_bytes(tokens))

    @staticmethod
    def _key(image: Tensor) -> bytes:
        return hashlib.sha256(_bytes(image)).digest()


def name_and_weights(network: str | Path, weights: str | Path | None = None) -> tuple[str, str | None]:
    """Return the timm name of `network`, with its tag, and the whole path of its local weights if it has any."""
    import timm  # It takes two seconds.

    name = str(network)
    if weights is None and Path(name).expanduser().is_file():
        name, weights = DEFAULT_BACKBONE, name
    if weights is not None and not (weights := Path(weights).expanduser().resolve()).is_file():
        raise InputError(
            f"There is no file of weights {weights}. If a trained model's has moved, pass --model.weights FILE."
        )
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # An unknown tag.
        config = None
    if config is None:
        raise InputError(f'The backbone "{name}" is no file, and no timm model such as {DEFAULT_BACKBONE}.')
    return f"{config.architecture}.{config.tag}" if config.tag else name, None if weights is None else str(weights)


def _pretrained(name: str, weights: str | None, side: int) -> tuple[nn.Module, str]:
    """Return one of timm's own architectures, filled from a file that is read as plain tensors, and their digest.

    The digest is taken before timm fits the weights to `side`, which each processor rounds in its own way.
    """
    import timm

    config: Any = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {}
    if config.fixed_input_size:
        with torch.device("meta"):
            patch = getattr(getattr(timm.create_model(name), "patch_embed", None), "patch_size", (1,))[0]
        options["img_size"] = patch * max(1, round(side / patch))
    file = weights or _downloaded(name, config)
    try:
        tensors = timm.models.load_state_dict(file, weights_only=True)
        if not tensors:  # timm would take that as no weights given, and download some.
            raise ValueError(file)
        digest = _digest(tensors)
        network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"state_dict": tensors}, **options)
    except Exception as error:  # What is raised depends on where the file differs.
        raise InputError(
            f"{file} does not hold the weights of {name} for {side} pixels, as plain tensors. For another timm model, "
            "pass --backbone NAME --weights FILE."
        ) from error
    return network, digest


def _downloaded(name: str, config: Any) -> str:
    """Return the weights' file in Hugging Face's cache. If it must be fetched first, say so."""
    import huggingface_hub as hub

    if not (repository := config.hf_hub_id or "").startswith("timm/"):
        raise InputError(f"timm publishes no weights for {name}. Name a file of them with --weights.")
    if isinstance(cached := hub.try_to_load_from_cache(repository, _WEIGHTS_FILE), str):
        return cached
    address = hub.hf_hub_url(repository, _WEIGHTS_FILE)
    try:
        megabytes = (hub.get_hf_file_metadata(address).size or 0) / 1e6
        _logger.warning(
            f"Downloading the pretrained network {name} once: {megabytes:,.0f} MB from {address}, licence "
            f"{config.license}. No image leaves this machine."
        )
        return hub.hf_hub_download(repository, _WEIGHTS_FILE)
    except Exception as error:  # The errors of the hub's HTTP library share no base with its own.
        raise InputError(
            f"Photos need the pretrained network {name}, which could not be downloaded ({type(error).__name__}). Fetch "
            f"{address} on another machine, and name the local file with --weights {_WEIGHTS_FILE}. Or pass "
            "--backbone none (in Python, backbone=None) to do without, at a cost in accuracy."
        ) from error


def _input_size(network: nn.Module, side: int) -> tuple[int, int]:
    """Return the size that a timm transformer was built for, and for other networks a square of `side`."""
    height, width = getattr(getattr(network, "patch_embed", None), "img_size", None) or (side, side)
    return height, width


def as_rgb(images: Tensor) -> Tensor:
    """Repeat a grey channel, and show what is transparent as white."""
    if images.shape[1] == 4:
        return torch.lerp(torch.ones_like(images[:, :3]), images[:, :3], images[:, 3:])
    return images.expand(-1, 3, -1, -1)


def _digest(weights: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, values in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(_bytes(values))
    return digest.hexdigest()


def _bytes(values: Tensor) -> Any:
    return values.cpu().contiguous().view(-1).view(torch.uint8).numpy().data
