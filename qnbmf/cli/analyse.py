"""`qnbmf factorize` and `qnbmf classify`. Torch is imported only once the options have been checked."""

import argparse
import functools
from pathlib import Path
from typing import TYPE_CHECKING

from qnbmf.cli.sources import add_data_options, open_data
from qnbmf.errors import InputError, check_at_least
from qnbmf.workflows.folder import check_folder

if TYPE_CHECKING:
    from qnbmf.report.findings import Evaluation, Findings
    from qnbmf.report.photos import PhotoFindings

_DESCRIPTIONS = {
    "factorize": "Explain each sample as a sum of a few parts. Writes codes.csv, parts.csv and report.html.",
    "classify": "Train a classifier whose decisions can be read, score it on held-out samples beside the usual "
    "baselines, and write report.html.",
}
_RANKS = {
    "factorize": "the number of parts; by default it is chosen from which parts are stable and supported",
    "classify": "the number of parts, for each class where classes have their own; by default it suits the data",
}
_BACKBONE = (
    "the pretrained network for photos: a timm name, a file with the default one's weights, or none; by default "
    "DINOv2-S (an 88 MB download) for images of 96 pixels a side and more"
)
_KINDS = ["auto", "counts", "amounts", "words", "baskets", "measurements", "embeddings", "sums", "ratings", "plain"]


def run(command: str, arguments: list[str]) -> None:
    """Run `factorize` or `classify`."""
    options = _parser(command).parse_args(arguments)
    for name in ("rank", "epochs", "n_init"):
        check_at_least(1, **{f"--{name.replace('_', '-')}": getattr(options, name, None)})
    source = Path(options.path).expanduser()
    name = source.resolve().name
    out = Path(options.out or Path("runs") / f"{Path(name).stem}-{command}").expanduser()
    check_folder(out, options.overwrite, vars(options), command)

    from qnbmf.qubo import MAX_RANK
    from qnbmf.workflows import photos
    from qnbmf.workflows.results import Job

    if (options.rank or 0) > MAX_RANK:
        raise InputError(f"--rank can be at most {MAX_RANK}, not {options.rank}.")
    sizes = {size: getattr(options, size, None) for size in ("train_size", "test_size")}
    data = open_data(options.path, options, seed=options.seed, **sizes)
    say = functools.partial(print, flush=True)
    title = name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    network = None if options.backbone.lower() == "none" else options.backbone
    settings = options.overwrite, options.rank, options.epochs, options.scale, say, network, options.weights
    job = Job(title, data, out, *settings)
    if backbone := photos.backbone_for(job, unless_aligned=command == "factorize"):
        if command == "factorize" and (options.kind, options.n_init) != ("auto", None):
            raise InputError("--kind and --n-init do not apply to a backbone. Leave them out, or pass --backbone none.")
        analyse = photos.factorize_photos if command == "factorize" else photos.classify_photos
        _print_photo_summary(analyse(job, backbone))
    elif command == "factorize":
        from qnbmf.workflows.factorizing import factorize

        _print_summary(factorize(job, options.kind, options.n_init))
    else:
        from qnbmf.workflows.classifying import classify  # scikit-learn takes a second to import.

        _print_summary(classify(job))
    print(f"Report: {out / 'report.html'}")


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"qnbmf {command}", usage="%(prog)s PATH [options]", description=_DESCRIPTIONS[command], allow_abbrev=False
    )
    add = parser.add_argument
    add("path", metavar="PATH", help="a table (CSV, TSV, xlsx, Parquet), a folder of images, or a .npy or .npz file")
    add("--out", metavar="DIR", help=f"the folder of the result; by default runs/NAME-{command}")
    add("--overwrite", action="store_true", help="replace an earlier result in that folder")
    add("--rank", type=int, metavar="K", help=_RANKS[command])
    add("--epochs", type=int, metavar="N", help="passes over the data; by default it suits the data")
    add("--seed", type=int, default=0, metavar="N", help="decides the splits and the starting point; 0 by default")
    add("--train-size", type=size, metavar="N", help="train on only this number of samples, or a fraction such as 0.1")
    if command == "classify":
        add("--test-size", type=size, metavar="N", help="samples to hold out; by default the data's own, else 0.25")
    else:
        add("--kind", default="auto", choices=_KINDS, help="what a table holds; by default its values tell")
        add("--n-init", type=int, metavar="N", help="starts, of which the best is kept; by default it suits the data")
    add("--backbone", default="auto", metavar="NAME", help=_BACKBONE)
    add("--weights", metavar="FILE", help="a local file of weights for the backbone, in place of a download")
    add_data_options(parser)
    return parser


def size(text: str) -> int | float:
    """Read a number of samples, or a fraction."""
    return int(text) if text.isdigit() else float(text)


def _print_scores(evaluation: "Evaluation") -> None:
    print(f"\n{'On held-out samples':<24}{'balanced accuracy':>18}{'accuracy':>10}{'AUC':>8}")
    for score in evaluation.scores:
        balanced = f"{score.balanced_accuracy:.1%} ±{score.margin:5.1%}"
        print(f"{score.model:<24}{balanced:>18}{score.accuracy:10.1%}{score.auc:8.3f}")
    print()


def _print_photo_summary(findings: "PhotoFindings") -> None:
    if findings.evaluation:
        _print_scores(findings.evaluation)
    else:
        explained = max(0, 1 - findings.unexplained)
        print(f"At rank {findings.model.rank}, the parts explain {explained:.0%} of the variation between patches.")


def _print_summary(findings: "Findings") -> None:
    if findings.evaluation:
        _print_scores(findings.evaluation)
    elif (unexplained := findings.usage.unexplained) is not None:
        print(f"At rank {len(findings.model.parts)}, the parts explain {max(0, 1 - unexplained):.0%} of the variation.")
    if findings.trust:
        from qnbmf.report.verdicts import terminal_lines

        print(*terminal_lines(findings), sep="\n")
    if filling := findings.filling:
        print(f"RMSE on hidden cells: {filling.error:.4g}, against {filling.column_error:.4g} for each column's mean.")
