"""`qnbmf factorize` and `qnbmf classify`. Torch is imported only once the options have been checked."""

import argparse
import functools
from pathlib import Path
from typing import TYPE_CHECKING

from qnbmf.cli.hardware import add_accelerator
from qnbmf.cli.sources import add_data_options, open_data
from qnbmf.errors import check_at_least
from qnbmf.workflows.folder import check_folder

if TYPE_CHECKING:
    from qnbmf.report.findings import Evaluation, Findings

_DESCRIPTIONS = {
    "factorize": "Find recurring patterns, called parts, in a table or in images, and say which parts each sample "
    "has. It needs no labels. It writes the parts (parts.csv), each sample's parts (codes.csv), a report "
    "(report.html) and the model. Give that to `qnbmf predict` to find unusual rows, or defects in new photos.",
    "classify": "Train a classifier that gives the reasons for its decisions, on a table with a column of classes or "
    "on images with a folder for each class. It is scored on samples that it did not train on, beside ordinary "
    "classifiers. It writes a report (report.html) and the model, which `qnbmf predict` applies to new data.",
}
_RANKS = {
    "factorize": "the number of parts. By default, photos get 32. For other data several numbers are tried, and the "
    "report says why one was chosen",
    "classify": "the number of parts. The default is 256 for photos, 128 for small images, and for a table up to 24 "
    "for each class",
}
_BACKBONE = (
    "the pretrained network that describes each patch of a photo: the name of a timm model, a file with the weights of "
    "the default one, or none to work on the pixels. The default is DINOv2-S, an 88 MB download, for images of at "
    "least 96 pixels a side. classify also takes it for colour images of at least 28, and factorize leaves it out for "
    "images that are closely aligned"
)
_TEST_SIZE = (
    "how many samples to keep out of training, to score the classifier on: a number, or a fraction such as 0.2. By "
    "default it is the data's own test split. Without one, photos are cross-validated, and other data holds out 0.25"
)
_EPOCHS = "the largest number of passes over the data. The default depends on the kind of data and its size"
_STARTS = "the number of starting points to fit from. The best fit is kept. The default depends on the kind of data"
_BALANCED = (
    "make every class count alike, however rare it is. More samples of the rare classes are then recognised, at the "
    "cost of more false alarms, and the main score is balanced accuracy in place of accuracy"
)
_KIND = (
    "how the rows of a table are compared. plain compares the rows' amounts. counts fits each row's proportions, so "
    "that a large row and a small one with the same mix get the same parts. baskets finds columns that occur together. "
    "ratings is for a table whose cells are mostly missing. By default it follows from the file's layout and its width"
)


def run(command: str, arguments: list[str]) -> None:
    """Run `factorize` or `classify`."""
    options = _parser(command).parse_args(arguments)
    for name in ("rank", "epochs", "n_init"):
        check_at_least(1, **{f"--{name.replace('_', '-')}": getattr(options, name)})
    source = Path(options.path).expanduser()
    name = source.resolve().name
    out = Path(options.out or Path("runs") / f"{Path(name).stem}-{command}").expanduser()
    check_folder(out, options.overwrite, vars(options), command)

    from qnbmf.core.state import check_rank
    from qnbmf.datamodules.wording import writable
    from qnbmf.training import named_device
    from qnbmf.workflows import results
    from qnbmf.workflows.job import Job
    from qnbmf.workflows.recipes import Request

    device = named_device(options.accelerator)
    if options.rank is not None:
        check_rank(options.rank, device)
    request = Request(
        classify=command == "classify",
        rank=options.rank,
        kind=options.kind,
        exclusive=options.exclusive,
        starts=options.n_init,
        epochs=options.epochs,
        scaling=options.scale,
        class_weight="balanced" if options.balanced else None,
        say=functools.partial(print, flush=True),
        device=device,
    )
    sizes = {"train_size": options.train_size, "test_size": options.test_size}
    data = open_data(options.path, options, seed=options.seed, **sizes)
    title = writable(name)
    network = None if options.backbone.lower() == "none" else options.backbone
    _print_summary(results.run(Job(title, data, out, options.overwrite, request, network, options.weights)))
    print(f"Report: {out / 'report.html'}")


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"qnbmf {command}", usage="%(prog)s PATH [options]", description=_DESCRIPTIONS[command], allow_abbrev=False
    )
    parser.set_defaults(kind="auto", exclusive=False, n_init=None, test_size=None, balanced=False)
    add = parser.add_argument_group("the main options").add_argument
    add("path", metavar="PATH", help="a table (CSV, TSV, xlsx, Parquet), a folder of images, or a .npy or .npz file")
    add("--rank", type=int, metavar="K", help=_RANKS[command])
    if command == "classify":
        add("--test-size", type=size, metavar="N", help=_TEST_SIZE)
        add("--balanced", action="store_true", help=_BALANCED)
    else:
        add("--kind", choices=["auto", "plain", "counts", "baskets", "ratings"], default="auto", help=_KIND)
        add("--exclusive", action="store_true", help="give each row exactly one part, as k-means does")
    add("--out", metavar="DIR", help=f"the folder to write the result into; by default runs/NAME-{command}")
    add("--overwrite", action="store_true", help="replace an earlier result in that folder")
    training = parser.add_argument_group("training")
    add = training.add_argument
    add("--epochs", type=int, metavar="N", help=_EPOCHS)
    add("--seed", type=int, default=0, metavar="N", help="the seed of all random choices; 0 by default")
    add("--train-size", type=size, metavar="N", help="train on only this number of samples, or a fraction such as 0.1")
    add_accelerator(add)
    if command == "factorize":
        add("--n-init", type=int, metavar="N", help=_STARTS)
    add = parser.add_argument_group("photos").add_argument
    add("--backbone", default="auto", metavar="NAME", help=_BACKBONE)
    add("--weights", metavar="FILE", help="a local file of weights for the backbone, in place of a download")
    add_data_options(parser, training)
    return parser


def size(text: str) -> int | float:
    """Read a number of samples, or a fraction."""
    return int(text) if text.isdigit() else float(text)


def _print_scores(evaluation: "Evaluation") -> None:
    """Print first, with its margin, the score that the decisions aim at."""
    first, second = ("balanced accuracy", "accuracy") if evaluation.balanced else ("accuracy", "balanced accuracy")
    print(f"\n{'On held-out samples':<22}{first:>18}{second:>19}{'AUC':>8}")
    for score, (name, value, margin) in zip(evaluation.scores, evaluation.headlines, strict=True):
        headline, other = (
            f"{value:.1%} ±{margin:5.1%}",
            score.accuracy if evaluation.balanced else score.balanced_accuracy,
        )
        print(f"{name:<22}{headline:>18}{other:19.1%}{score.auc:8.3f}")
    print()


def _print_summary(findings: "Findings") -> None:
    if findings.evaluation:
        _print_scores(findings.evaluation)
    elif findings.photos:
        explained = max(0, 1 - findings.photos.unexplained)
        print(f"At rank {findings.model.rank}, the parts explain {explained:.0%} of the variation between patches.")
    elif (unexplained := findings.usage.unexplained) is not None:
        print(f"At rank {len(findings.model.parts)}, the parts explain {max(0, 1 - unexplained):.0%} of the variation.")
    if findings.trust:
        from qnbmf.report.verdicts import terminal_lines

        print(*terminal_lines(findings), sep="\n")
    if filling := findings.filling:
        print(f"RMSE on hidden cells: {filling.error:.4g}, against {filling.column_error:.4g} for each column's mean.")
