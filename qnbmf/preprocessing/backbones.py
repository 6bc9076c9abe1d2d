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
from qnbmf.qubo import is_recording

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_SIDE = 224

_WEIGHTS_FILE = "model.safetensors"
_PIXELS_AT_ONCE, _PIXELS_ON_GPU = 4 * DEFAULT_SIDE**2, 128 * DEFAULT_SIDE**2
_LONGEST_STRIDE = 64  # Of the usual networks, in pixels. One cell for a larger image is a pooled output.
_WEIGHTS_OPTIONS = "--weights FILE for classify and factorize, or --model.weights FILE for predict, test and fit"
_logger = logging.getLogger("qnbmf.backbones")


class Backbone:
    """Maps images with pixels from 0 to 1 to *tokens*: a summary of the image, then one for each cell of a grid.

    The summary is a transformer's class token, and otherwise the mean of the cells. A backbone is no `nn.Module`, so
    that a model's checkpoint, optimizer and precision leave it alone. It runs in float32, on a GPU if there is one.

    Args:
        network: The name of a timm model; a file with the weights of the default one; or an `nn.Module`, which is
            copied. A module that is not from timm is given RGB pixels from 0 to 1. It returns a map (images, width,
            rows, columns), a square one with the width last, or tokens (images, count, width) whose last ones form a
            square grid.
        weights: For a name, a safetensors file or a PyTorch state dict, in place of a download. Its classification
            head is not used, and may be any.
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
        if self.grid == (1, 1) and max(self.size) > _LONGEST_STRIDE:
            raise self._no_grid()

    def __call__(self, images: Tensor) -> Tensor:
        """Return the tokens of `images` in bfloat16, shape (images, 1 + cells, width)."""
        if is_recording():
            return self._tokens(images)
        tokens = images.new_empty(len(images), 1 + math.prod(self.grid), self.width, dtype=torch.bfloat16)
        cache = self._cache
        new = [index for index, image in enumerate(images) if not (cache and cache.read(image, tokens[index]))]
        at_once = max(1, (_PIXELS_ON_GPU if images.is_cuda else _PIXELS_AT_ONCE) // math.prod(self.size))
        for first in range(0, len(new), at_once):
            chosen = new[first : first + at_once]
            tokens[chosen] = self._tokens(images[chosen]).to(tokens)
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

    def _tokens(self, images: Tensor) -> Tensor:
        summaries, maps = self._maps(images)
        return torch.cat([summaries[:, None], maps.flatten(2).mT], dim=1).bfloat16()

    def _network_for(self, images: Tensor) -> tuple[Any, torch.device]:
        """Return the network on the device where it will see `images`, and that device. An export moves nothing."""
        if is_recording():
            return self._network, images.device
        gpu = torch.accelerator.current_accelerator(check_available=True)
        device = gpu if gpu and images.is_cpu else images.device
        with torch.inference_mode(False), torch.no_grad():  # The moved weights must outlive a prediction's mode.
            return self._network.to(device), device

    @torch.no_grad()
    def _maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summaries (images, width) and the maps (images, width, rows, columns)."""
        network, device = self._network_for(images)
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
        if not is_recording() and not output.isfinite().all():
            raise InputError(f"The backbone {self.name} returned values that are not finite. Check its weights.")
        if output.ndim == 4:
            maps = output.movedim(3, 1) if self._has_width_last(output) else output
            return maps.mean(dim=(2, 3)), maps
        grid = self._grid_of(output.shape[1])
        cells = output[:, -math.prod(grid) :]
        has_class_token = output.shape[1] > cells.shape[1] and not _has_only_registers(network)
        return output[:, 0] if has_class_token else cells.mean(dim=1), cells.mT.unflatten(2, grid)

    def _has_width_last(self, maps: Tensor) -> bool:
        """timm's networks say so. For a module around one, it shows in which two axes form a square."""
        if self._is_timm:
            return getattr(self._network, "output_fmt", None) == "NHWC"
        return maps.shape[1] == maps.shape[2] != maps.shape[3]

    def _grid_of(self, count: int) -> tuple[int, int]:
        """Return the grid of `count` tokens: the one that a timm transformer states, else the largest square."""
        for part in self._network.modules():
            grid = getattr(getattr(part, "patch_embed", None), "grid_size", None)
            if isinstance(grid, tuple) and getattr(part, "num_prefix_tokens", 0) + math.prod(grid) == count:
                return grid
        if self.size[0] != self.size[1]:
            raise InputError(f"The backbone {self.name} does not say how its tokens lie. Build it for a square image.")
        if (side := math.isqrt(count)) < 2:
            raise self._no_grid()
        return side, side

    def _no_grid(self) -> InputError:
        return InputError(
            f"The backbone {self.name} describes only the whole image, and parts need a grid of patches. Choose "
            "another, or leave out a module's pooling and its head."
        )


def probe_features(tokens: Tensor) -> Tensor:
    """Return each image's summary token beside its mean patch token, as DINOv2's own linear evaluation has them."""
    return torch.cat([tokens[:, 0].float(), tokens[:, 1:].float().mean(dim=1)], dim=1)


def _has_only_registers(network: nn.Module) -> bool:
    """Whether the tokens before the grid are all registers: scratch space, which is no summary of the image."""
    names = {name.rpartition(".")[2] for name, _ in network.named_parameters()}
    return "cls_token" not in names and bool(names & {"reg_token", "register_tokens"})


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
        raise InputError(f"There is no file of weights {weights}. If it has moved, name it with {_WEIGHTS_OPTIONS}.")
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
    file = weights or _downloaded(name, config)
    with torch.device("meta"):
        blank = timm.create_model(name)
    options: dict[str, Any] = {}
    if config.fixed_input_size:
        patch = timm.layers.to_2tuple(getattr(getattr(blank, "patch_embed", None), "patch_size", 1))[0]
        options["img_size"] = patch * max(1, round(side / patch))

    def filled(tensors: dict[str, Tensor]) -> nn.Module:
        overlay = {"state_dict": dict(tensors)}  # timm renames keys in place.
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)

    try:
        tensors = _read_tensors(file)
        digest = _digest(tensors)
        try:  # First as they are, since timm tells the layouts of other publishers by their head.
            return filled(tensors), digest
        except (RuntimeError, KeyError):
            return filled(_with_blank_head(tensors, blank)), digest
    except Exception as error:  # What is raised depends on where the file differs.
        raise InputError(
            f"{file} does not hold the weights of {name} for {side} pixels, as plain tensors. To train with another "
            "timm model, name it with --backbone."
        ) from error


def _read_tensors(file: str) -> dict[str, Tensor]:
    """Return the tensors of a safetensors file or a PyTorch state dict."""
    import timm
    from safetensors.torch import load_file

    with Path(file).open("rb") as stream:  # The files in Hugging Face's cache have no suffix.
        is_safetensors = stream.read(9).endswith(b"{")  # Eight bytes of length, and then JSON.
    if is_safetensors:
        tensors = timm.models.clean_state_dict(load_file(file))
    else:
        tensors = timm.models.load_state_dict(file, weights_only=True)
    if not tensors:  # timm would take that as no weights given, and download some.
        raise ValueError(file)
    return tensors


def _with_blank_head(tensors: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
    """Return `tensors` with zeros for the head of the timm `network`, in place of any head that they have.

    timm's own way to change a head would also accept a file that lacks other layers, and leave those random.
    """
    layers = network.pretrained_cfg["classifier"]
    heads = tuple(layer.split(".")[0] + "." for layer in ([layers] if isinstance(layers, str) else layers))
    body = {key: values for key, values in tensors.items() if not key.startswith(heads)}
    head = {key: torch.zeros(values.shape) for key, values in network.state_dict().items() if key.startswith(heads)}
    return body | head


def _downloaded(name: str, config: Any) -> str:
    """Return the weights' file in Hugging Face's cache. If it must be fetched first, say so."""
    import huggingface_hub as hub

    if not (repository := config.hf_hub_id or "").startswith("timm/"):
        raise InputError(f"timm publishes no weights for {name}. Name a file of them with {_WEIGHTS_OPTIONS}.")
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
            f"{address} on another machine, and name the local file with {_WEIGHTS_OPTIONS}. A new model can also do "
            "without, at a cost in accuracy: --backbone none, or in Python backbone=None."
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


def has_colour(images: Tensor) -> bool:
    """Whether red, green and blue differ anywhere in `images`, shape (images, channels, height, width)."""
    return bool((images[:, :3] != images[:, :1]).any())


def _digest(weights: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, values in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(_bytes(values))
    return digest.hexdigest()


def _bytes(values: Tensor) -> Any:
    return values.cpu().contiguous().view(-1).view(torch.uint8).numpy().data
