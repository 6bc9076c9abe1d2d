"""Version 0.1 kept no manifest. Its files are told by their names together with how they begin.

A folder of predictions has nothing to tell its version by, and so counts as the user's.
"""

import base64
import os
import re
from pathlib import Path

from qnbmf.output.manifest import Kind, Manifest

_MODEL = {
    "codes.csv": rb"id,part_0[,\r]",
    "predictions.csv": rb"id,(prediction,probability_|cluster\r\n)",
    "report.html": rb".* qnbmf report</title>",
    "parts.csv": rb"part,(.*\r\npart_0,|[^\n]{4000})",
    "filled.csv": rb"id,feature,value\r\n",
    "held_out.csv": rb"id,label,prediction\r\n",
    "scores.csv": rb"model,balanced_accuracy,margin,",
    "model.ckpt": rb"PK",
    "config.yaml": rb"# Written by qnbmf 0\.1\.",
}
_COMPARISON = {
    "report.html": rb".* qnbmf comparison</title>",
    "results.csv": rb"model,[^\n]*seed,status,",
    "summary.csv": rb"model,[^\n]*runs,failed",
    "history.csv": rb"model,[^\n]*seed,[^\n]*epoch",
}
_RUN = {
    "result.json": rb'{"key": "\w*", "status": ',
    "config.yaml": rb"format: 1\s+seed_everything: ",
    "model.ckpt": rb"PK",
    "error.txt": rb"Traceback",
    "hparams.yaml": rb"",
    "events.out.tfevents.*": rb"",
}


def inferred_manifest(folder: Path, kind: Kind) -> Manifest:
    """Return the manifest that `folder` would have. Where nothing in it is ours, that is an empty one of `kind`."""
    if folder / "config.yaml" in (paths := _matching(folder, _MODEL)):
        kind, page = "model", _page(folder, paths)  # The page lists the tables that were written with it.
        paths = [path for path in paths if not page or path.suffix != ".csv" or f"<code>{path.name}<".encode() in page]
    elif (folder / ".comparison.json").is_file():
        kind, page = "comparison", _page(folder, paths := _matching(folder, _COMPARISON))
        paths += [path for path in folder.glob("figures/*.png") if _as_on_the_page(path) in page]
    elif _matching(folder, {"result.json": _RUN["result.json"]}):
        kind, paths = "run", _matching(folder, _RUN)
    else:
        paths = []
    return Manifest.of(kind, folder, paths)


def _matching(folder: Path, beginnings: dict[str, bytes]) -> list[Path]:
    def begins(path: Path, beginning: bytes) -> bool:
        with path.open("rb") as file:
            return re.match(beginning, file.read(4096), re.DOTALL) is not None

    named = ((path, beginning) for name, beginning in beginnings.items() for path in folder.glob(name))
    return [path for path, beginning in named if path.is_file() and not path.is_symlink() and begins(path, beginning)]


def _page(folder: Path, paths: list[Path]) -> bytes:
    return page.read_bytes() if (page := folder / "report.html") in paths else b""


def _as_on_the_page(figure: Path) -> bytes:
    return b'base64,%s" alt="%s"' % (base64.b64encode(figure.read_bytes()), os.fsencode(figure.stem))
