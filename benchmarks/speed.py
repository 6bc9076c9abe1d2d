"""Time whole fits beside scikit-learn and an earlier release, how they scale, and each feature's interfaces.

python benchmarks/speed.py DATA [fits] [models] [start] [scale] [features] [--released CHECKOUT] [--quick]

`fits` and `scale` read MNIST and cbcl_faces.npz from DATA. The other inputs are made here, and no default was tuned on
them: crops of scikit-learn's two photographs, planted tables and random QUBOs. Everything runs on one thread, unless
its row says otherwise. The earlier release runs the same functions of this file, in a process of its own.
"""

import argparse
import contextlib
import functools
import io
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # As the command does. It must come before torch.

import numpy as np
import pandas as pd
import torch
from sklearn import datasets, decomposition
from threadpoolctl import threadpool_limits

from qnbmf import cli, estimators, models
from qnbmf.datamodules import ArrayDataModule, PlantedDataModule
from qnbmf.training import quiet, silent_trainer

SCRIPT, EPOCHS = Path(__file__).resolve(), 3
TINY_BACKBONE = "test_vit.r160_in1k"
MODELS = "NBMF NMF NBMFClassifier NMFClassifier ClasswiseNBMF FCNN DistanceClassifier QuantumKMeans".split()  # noqa: SIM905


def row(*cells):
    print("| " + " | ".join(f"{cell:.2f} s" if isinstance(cell, float) else str(cell) for cell in cells) + " |")
    sys.stdout.flush()


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def ratio(first, second):
    return "not run" if first == "not run" else f"{first / second:.1f}"


def timed(function, *arguments, **settings):
    began = time.perf_counter()
    function(*arguments, **settings)
    return time.perf_counter() - began


def quickest(function, *arguments, runs=3):
    """Return the least time of some `runs`, or of fewer if they are slow."""
    times = [timed(function, *arguments)]
    while len(times) < runs and sum(times) < 2.5:
        times.append(timed(function, *arguments))
    return min(times)


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    with threadpool_limits(count):
        yield
    torch.set_num_threads(before)


def python(*arguments, checkout=None):
    """Run Python on one thread, with the qnbmf of a `checkout` if one is given, and return what it printed."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | ({"PYTHONPATH": str(checkout)} if checkout else {})
    line = [sys.executable, *map(str, arguments)]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise subprocess.SubprocessError(done.stderr)
    return done.stdout


def in_both(measure, options):
    """Return what `measure` finds here, and what it finds in the earlier release."""
    ours = measure(options)
    if not options.released:
        return ours, {name: ["not run"] * len(values) for name, values in ours.items()}
    arguments = [SCRIPT, options.data, f"--measure={measure.__name__}", *(["--quick"] if options.quick else [])]
    return ours, json.loads(python(*arguments, checkout=options.released).splitlines()[-1])


def mnist(options, count=60_000):
    pixels = np.fromfile(options.data / "MNIST/raw/train-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 784)
    return pixels[: 100 if options.quick else count] / np.float32(255)


def crops(count, side=16):
    """Return colour crops, labelled by the photograph and the fifth of it that they come from."""
    photos, rng = np.array(datasets.load_sample_images().images)[:, ::2, ::2], np.random.default_rng(0)
    windows = np.lib.stride_tricks.sliding_window_view(photos, (side, side), axis=(1, 2))
    photo, top, left = (rng.integers(size, size=count) for size in windows.shape[:3])
    return windows[photo, top, left], 5 * photo + 5 * top // windows.shape[1]


def grey_crops(count):
    return (crops(count, side=32)[0].mean(axis=1, dtype=np.float32) / 255).reshape(count, -1)


def planted(rows, features=50):
    return PlantedDataModule(rows, features=features, rank=12, density=0.3, noise=0.1).data.round(3)


def train(model, *data, epochs=EPOCHS):
    silent_trainer(max_epochs=epochs).fit(model, ArrayDataModule(*data))
    return model


def command(line):
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main(line.split())


def factorizer_inputs(options):
    faces = np.load(options.data / "cbcl_faces.npz")["images"].reshape(-1, 361) / np.float32(255)
    inputs = {
        "MNIST, 60,000 × 784, rank 40": (mnist(options), 40),
        "MNIST, 60,000 × 784, rank 128": (mnist(options), 128),
        "Grey crops, 24,000 × 1,024, rank 100": (grey_crops(100 if options.quick else 24_000), 100),
        "Grey crops, 2,000 × 1,024, rank 256": (grey_crops(100 if options.quick else 2000), 256),
        "Faces, 2,429 × 361, rank 35": (faces, 35),
        "Wine, 178 × 13, rank 8": (datasets.load_wine().data, 8),
    }
    return dict(list(inputs.items())[:1]) if options.quick else inputs


def relative_error(estimator, samples):
    some = samples[:: -(-len(samples) // 10_000)]
    return f"{np.linalg.norm(some - estimator.inverse_transform(estimator.transform(some))) / np.linalg.norm(some):.4f}"


def measure_fits(options):
    found = {}
    estimators.BinaryFactorizer(40, 0, kind="plain", max_iter=2).fit(mnist(options, 1000))  # Load the kernels.
    for name, (samples, rank) in factorizer_inputs(options).items():
        estimator = estimators.BinaryFactorizer(rank, random_state=0, kind="plain")
        seconds = quickest(estimator.fit, samples)
        found[name] = seconds, timed(estimator.transform, samples), relative_error(estimator, samples)
    return found


def time_fits(options):
    header("Data", "Fitted by", "The fit", "All rows' codes", "Relative error", "Its fit over ours")
    (ours, theirs), inputs = in_both(measure_fits, options), factorizer_inputs(options)
    for name, (samples, rank) in inputs.items():
        row(name, "**`BinaryFactorizer`**", *ours[name], "")
        seconds = timed((peer := decomposition.MiniBatchNMF(rank, random_state=0)).fit, samples)
        row("", "`MiniBatchNMF`", seconds, "", relative_error(peer, samples), ratio(seconds, ours[name][0]))
        if options.released:
            row("", "The earlier release", *theirs[name], ratio(theirs[name][0], ours[name][0]))


def measure_models(options):
    (images, labels), found = crops(60 if options.quick else 2000), {}
    for name in MODELS[:1] if options.quick else MODELS:
        make = getattr(models, name)
        train(make(), images[:100], labels[:100], epochs=1)  # Load the kernels.
        found[f"`{name}`: fit"] = [quickest(lambda make=make: train(make(), images, labels), runs=2)]
    if not options.quick:
        model, predict = train(models.PatchNBMF(), images[:300], labels[:300]), silent_trainer().predict
        found["`PatchNBMF`: predict 20,000"] = [timed(predict, model, ArrayDataModule(*crops(20_000)))]
    return found


def time_models(options):
    header("Through the Trainer", "Time", "In the earlier release", "Times faster")
    ours, theirs = in_both(measure_models, options)
    for name, (seconds,) in ours.items():
        row(name, seconds, *theirs[name], ratio(*theirs[name], seconds))


def time_start(options):
    header("In a new process", "Time", "In the earlier release")
    fit = "import numpy, qnbmf.core; qnbmf.core.factorize(numpy.random.default_rng(0).random((100, 20)), 4)"
    for name, code in [("Importing torch and numba", "import torch, numba"), ("`core.factorize` of 100 × 20", fit)]:
        row(name, quickest(python, "-c", code) if options.quick else min(timed(python, "-c", code) for _ in "12"), "")
    datasets.load_wine(as_frame=True).data.to_csv("wine.csv", index=False)
    for name, line in [
        ("`qnbmf factorize` of wine at rank 8", "factorize wine.csv --rank 8 --out={}"),
        ("`qnbmf predict` of wine", "predict wine.csv --ckpt_path={0}/model.ckpt --out={0}-codes"),
    ]:
        ours = timed(python, "-m", "qnbmf", *line.format("ours").split())
        earlier = functools.partial(timed, python, "-m", "qnbmf", *line.format("theirs").split())
        row(name, ours, earlier(checkout=options.released) if options.released else "not run")


def time_scale(options):
    header("Job", "Change", "Before", "After", "Ratio")
    images, shrink = mnist(options), 100 if options.quick else 1
    for rank, count in ((40, 1000), (200, 20)):  # Load the kernels.
        train(models.NBMF(rank), images[:count], epochs=1)
    before, after = (timed(train, models.NBMF(rank // shrink), images[:1000]) for rank in (128, 512))
    row("`NBMF` on 1,000 of MNIST", "Rank 128 → 512", before, after, ratio(after, before))
    jobs = {
        "`NBMF`": lambda samples, rank: train(models.NBMF(rank), samples),
        "`BinaryFactorizer`": lambda samples, rank: estimators.BinaryFactorizer(rank, 0).fit(samples),
    }
    for name, job in jobs.items():
        before = quickest(job, planted(30_000 // shrink), 12)
        for change, shape in [("rows", (300_000 // shrink, 50)), ("columns", (30_000 // shrink, 500))]:
            after = timed(job, planted(*shape), 12)
            row(f"{name} on planted 30,000 × 50", f"Ten times the {change}", before, after, ratio(after, before))
    for (name, job), rank in itertools.product(jobs.items(), (40,) if options.quick else (40, 64, 100)):
        before = min(timed(job, images, rank), timed(job, images, rank))
        with threads(2):
            after = min(timed(job, images, rank), timed(job, images, rank))
        row(f"{name} on MNIST at rank {rank}", "One thread → two", before, after, f"1/{before / after:.2f}")


def layer_jobs(count):
    from qnbmf.nn import BinaryCoder

    images, labels = crops(count)
    np.savez("crops.npz", images=images, labels=labels)

    def passes():
        layer = BinaryCoder(768, 16)
        for batch in (torch.tensor(images).flatten(1) / 255).split(128):
            codes = layer(batch.requires_grad_())
            (codes.sum() + layer.loss(batch, codes)).backward()

    fit = "fit --model=CodeClassifier --data=NumpyDataModule --data.path=crops.npz --trainer.max_epochs=1"
    return {
        "`BinaryCoder`, forward and backward": passes,
        "`CodeClassifier`, one epoch": lambda: train(models.CodeClassifier(), images, labels, epochs=1),
        "`qnbmf fit` of the same": lambda: command(f"{fit} --trainer.enable_progress_bar=false"),
    }


def concept_jobs(count):
    import timm

    from qnbmf.preprocessing.backbones import Backbone

    images, labels = crops(count, side=96)
    np.savez("photos.npz", images=images, labels=labels // 5)
    torch.manual_seed(0)
    torch.save(timm.create_model(TINY_BACKBONE).state_dict(), "tiny.pt")
    backbone = functools.partial(Backbone, TINY_BACKBONE, "tiny.pt")
    classify = f"classify photos.npz --backbone {TINY_BACKBONE} --weights tiny.pt --out=result --overwrite"
    return {
        "`ConceptNBMF`": lambda: train(models.ConceptNBMF(backbone=backbone()), images, labels // 5),
        "`PartsClassifier`": lambda: estimators.PartsClassifier(backbone=backbone()).fit(images, labels // 5),
        "`qnbmf classify`": lambda: command(classify),
    }


def restart_jobs(count):
    pd.DataFrame(table := planted(count)).add_prefix("feature_").to_csv("planted.csv", index=False)
    return {
        "`NBMF`, 3 searches of 5 epochs": lambda: train(models.NBMF(12, search_epochs=5, restarts=2), table, epochs=15),
        "`BinaryFactorizer(n_init=3)`": lambda: estimators.BinaryFactorizer(12, 0, n_init=3).fit(table),
        "`qnbmf factorize --n-init 3`": lambda: command(
            "factorize planted.csv --rank 12 --n-init 3 --out=r --overwrite"
        ),
    }


def sampler_jobs(count):
    import dimod

    from qnbmf.annealers import QuboSampler

    model = dimod.generators.gnp_random_bqm(count, 0.3, "SPIN", random_state=0)
    qubo, _ = model.to_qubo()
    return {
        "`QuboSampler.sample`": lambda: QuboSampler().sample(model),
        "`QuboSampler.sample_qubo`, 10 reads": lambda: QuboSampler().sample_qubo(qubo, num_reads=10),
    }


def cluster_jobs(count):
    pd.DataFrame(table := planted(count)).add_prefix("feature_").to_csv("planted.csv", index=False)
    return {
        "`QuantumKMeans`": lambda: train(models.QuantumKMeans(8), table),
        "`QuantumClusterer`": lambda: estimators.QuantumClusterer(8, random_state=0).fit(table),
        "`qnbmf cluster`": lambda: command("cluster planted.csv --clusters 8 --out=clusters --overwrite"),
    }


def time_features(options):
    header("Interface", "Inputs", "Small", "Large")
    for make, unit, sizes in [
        (layer_jobs, "crops", (300, 20_000)),
        (concept_jobs, "crops of 96 × 96", (30, 300)),
        (restart_jobs, "rows of 50", (300, 50_000)),
        (sampler_jobs, "spins", (20, 500)),
        (cluster_jobs, "rows of 50", (300, 50_000)),
    ]:
        small = {name: min(timed(job), timed(job)) for name, job in make(sizes[0]).items()}  # The first may compile.
        for name, job in make(sizes[0] if options.quick else sizes[1]).items():
            row(name, "{:,} or {:,} {}".format(*sizes, unit), small[name], "not run" if options.quick else timed(job))


def main():
    sections = {name.removeprefix("time_"): value for name, value in globals().items() if name.startswith("time_")}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("sections", nargs="*", default=list(sections), help="by default, all")
    parser.add_argument("--released", type=lambda path: Path(path).resolve(), help="a checkout of an earlier version")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to see that it runs")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [section for section in options.sections if section not in sections]:
        parser.error(f"There is no section {unknown[0]}. Choose from {', '.join(sections)}.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet(), threads(1):
        warnings.filterwarnings("ignore", message="Maximum number of iterations")
        if options.measure:
            print(json.dumps(globals()[options.measure](options)))
            return
        for section in options.sections:
            sections[section](options)


if __name__ == "__main__":
    main()
