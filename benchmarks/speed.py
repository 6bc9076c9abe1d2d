"""Time whole fits beside scikit-learn, how they scale, and each feature through each of its interfaces.

python benchmarks/speed.py DATA [SECTION ...]

It prints the Markdown tables of docs/speed.md. It reads MNIST and cbcl_faces.npz from DATA. The other inputs are made
here: crops of scikit-learn's two photographs, planted tables and random QUBOs. Everything runs on one thread, unless
its table says otherwise. With --released, another checkout runs `fits`, `models` and `start` too, in a process of its
own.
"""

import argparse
import contextlib
import functools
import io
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
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from qnbmf import cli, estimators, models
from qnbmf.datamodules import ArrayDataModule, PlantedDataModule
from qnbmf.training import quiet, silent_trainer

SCRIPT, EPOCHS = Path(__file__).resolve(), 3
TINY_BACKBONE = "test_vit.r160_in1k"
MODELS = "NBMF NMF NBMFClassifier NMFClassifier ClasswiseNBMF FCNN DistanceClassifier QuantumKMeans".split()  # noqa: SIM905


def with_unit(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.01 else f"{1000 * seconds:.1f} ms"


def row(*cells):
    print(
        "| " + " | ".join(with_unit(cell) if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def ratio(first, second):
    return f"{first / second:.1f}"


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


def in_release(measure, options):
    """Return what `measure` finds in the other checkout, or nothing if there is none."""
    if not options.released:
        return {}
    arguments = [SCRIPT, options.data, f"--measure={measure.__name__}", *(["--quick"] if options.quick else [])]
    return json.loads(python(*arguments, checkout=options.released).splitlines()[-1])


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


def write_table(name, values, **columns):
    """Write a CSV file with named columns, and return its data frame."""
    frame = pd.DataFrame(values).add_prefix("feature_").assign(**columns)
    frame.to_csv(name, index=False)
    return frame


def train(model, *data, epochs=EPOCHS):
    silent_trainer(max_epochs=epochs).fit(model, ArrayDataModule(*data))
    return model


def command(line):
    """Return a job that runs a command in this process, and so without its start-up."""

    def run():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            cli.main(line.split())

    return run


def in_onnx_runtime(path, samples):
    """Return a job that loads an exported file and runs it on `samples`, a hundred at a time."""
    import onnxruntime

    def run():
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, settings)
        for first in range(0, len(samples), 100):
            session.run(None, {"samples": samples[first : first + 100].astype(np.float32)})

    return run


def faces(options):
    return np.load(options.data / "cbcl_faces.npz")["images"].reshape(-1, 361) / np.float32(255)


def factorizer_inputs(options):
    inputs = {
        "MNIST, 60,000 × 784, rank 40": (mnist(options), 40),
        "MNIST, 60,000 × 784, rank 128": (mnist(options), 128),
        "Grey crops, 24,000 × 1,024, rank 100": (grey_crops(100 if options.quick else 24_000), 100),
        "Grey crops, 2,000 × 1,024, rank 256": (grey_crops(100 if options.quick else 2000), 256),
        "Faces, 2,429 × 361, rank 35": (faces(options), 35),
        "Wine, 178 × 13, rank 8": (datasets.load_wine().data, 8),
    }
    return dict(list(inputs.items())[:1]) if options.quick else inputs


def relative_error(estimator, samples):
    some = samples[:: -(-len(samples) // 10_000)]
    return f"{np.linalg.norm(some - estimator.inverse_transform(estimator.transform(some))) / np.linalg.norm(some):.4f}"


def load_kernels(options):
    for rank in (8, 64):
        estimators.BinaryFactorizer(rank, 0, kind="plain", max_iter=1).fit(mnist(options, 300))


def measure_fits(options):
    load_kernels(options)
    found = {}
    for name, (samples, rank) in factorizer_inputs(options).items():
        estimator = estimators.BinaryFactorizer(rank, random_state=0, kind="plain")
        seconds, codes = quickest(estimator.fit, samples), timed(estimator.transform, samples)
        found[name] = seconds, codes, relative_error(estimator, samples), int(estimator.model_.state.statistics.count)
    return found


def time_fits(options):
    header("Data and method", "The fit", "Codes of all rows", "Relative error", "Its time ÷ ours")
    ours, theirs = measure_fits(options), in_release(measure_fits, options)
    for name, (samples, rank) in factorizer_inputs(options).items():
        row(f"**{name}**", "", "", "", "")
        *figures, learnt = ours[name]
        row("`BinaryFactorizer`" + (f", from {learnt:,} rows" if learnt < len(samples) else ""), *figures, "")
        seconds = timed((peer := decomposition.MiniBatchNMF(rank, random_state=0)).fit, samples)
        row("`MiniBatchNMF`", seconds, "", relative_error(peer, samples), ratio(seconds, figures[0]))
        if theirs:
            row("The other checkout", *theirs[name][:3], ratio(theirs[name][0], figures[0]))


def time_search(options):
    from qnbmf.core import factorize
    from qnbmf.optim import CoordinateDescent

    header("Arguments", "Relative error", "Time")
    load_kernels(options)
    samples, freer = faces(options), [{"offset": True}, {"offset": True, "signed": True}]
    for steps, extra in [(2, {})] if options.quick else [(200, {}), (1200, {}), *((200, own) for own in freer)]:
        arguments, began = {"subset_steps": steps} | extra, time.perf_counter()
        found = factorize(samples, 35, epochs=2, optimizer=CoordinateDescent, steps=10, **arguments)
        seconds, residuals = time.perf_counter() - began, samples - found.codes @ found.basis - found.offset
        name = ", ".join(f"{key}={value}" for key, value in arguments.items())
        row(f"`{name}`", f"{np.linalg.norm(residuals) / np.linalg.norm(samples):.4f}", seconds)


def on_both(job):
    """Return the seconds on one thread and then on two. Taking turns spreads a machine's slow spells over both."""
    one = timed(job)
    with threads(2):
        return one, timed(job)


def time_threads(options):
    header("Job", "One thread", "Two", "Times faster")
    load_kernels(options)
    jobs = {
        f"`BinaryFactorizer`: {name}": functools.partial(estimators.BinaryFactorizer(rank, 0).fit, samples)
        for name, (samples, rank) in list(factorizer_inputs(options).items())[:4]
    }
    images = mnist(options)
    for rank in (40, 100):
        jobs[f"`NBMF`, three epochs: all of MNIST, rank {rank}"] = lambda rank=rank: train(models.NBMF(rank), images)
    for name, job in jobs.items():
        one, two = np.min([on_both(job) for _ in range(1 if options.quick else 7)], axis=0)
        row(name, one, two, f"{one / two:.2f}")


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
    ours, theirs = measure_models(options), in_release(measure_models, options)
    header("Through the Trainer", "Time", *(["In the other checkout"] if theirs else []))
    for name, seconds in ours.items():
        row(name, *seconds, *theirs.get(name, ()))


def time_start(options):
    header("In a new process", "Time", *(["In the other checkout"] if options.released else []))
    datasets.load_wine(as_frame=True).data.to_csv("wine.csv", index=False)
    fit = "import numpy, qnbmf.core; qnbmf.core.factorize(numpy.random.default_rng(0).random((100, 20)), 4)"
    checkouts = {"ours": None} | ({"theirs": options.released} if options.released else {})

    def lines(folder):
        factorize = f"-m qnbmf factorize wine.csv --rank 8 --out={folder} --overwrite"
        predict = f"-m qnbmf predict wine.csv --ckpt_path={folder}/model.ckpt --out={folder}-codes --overwrite"
        return {
            "Importing torch and numba": ["-c", "import torch, numba"],
            "`core.factorize` of 100 × 20": ["-c", fit],
            "`qnbmf factorize` of wine at rank 8": factorize.split(),
            "`qnbmf predict` of wine": predict.split(),
        }

    for name in lines(""):
        jobs = [functools.partial(python, *lines(folder)[name], checkout=own) for folder, own in checkouts.items()]
        row(name, *(min(timed(job), timed(job)) for job in jobs))


def time_growth(options):
    header("Job and change", "Before", "After", "Ratio")
    load_kernels(options)
    images, shrink = mnist(options, 1000), 100 if options.quick else 1
    before, after = (timed(train, models.NBMF(rank // shrink), images) for rank in (128, 512))
    row("`NBMF` on 1,000 of MNIST: rank 128 → 512", before, after, ratio(after, before))
    jobs = {
        "`NBMF`": lambda samples: train(models.NBMF(12), samples),
        "`BinaryFactorizer`": estimators.BinaryFactorizer(12, 0).fit_transform,
    }
    for name, job in jobs.items():
        before = quickest(job, planted(30_000 // shrink))
        for change, shape in [("rows", (300_000 // shrink, 50)), ("columns", (30_000 // shrink, 500))]:
            after = timed(job, planted(*shape))
            row(f"{name} on 30,000 × 50: ten times the {change}", before, after, ratio(after, before))


def time_limits(options):
    header("Job", "Time")
    load_kernels(options)
    rng, shrink = np.random.default_rng(0), 50 if options.quick else 1
    wide, rank, labels = rng.random((2000 // shrink, 300)), 500 // shrink, np.arange(5000 // shrink) // 5
    tall = np.abs(rng.normal(size=(1000, 30))[labels] + 0.5 * rng.normal(size=(len(labels), 30)))
    write_table("wide.csv", wide.round(3))
    write_table("tall.csv", tall.round(3), label=[f"class {label}" for label in labels])
    for name, job in {
        "Rank 500 on 2,000 × 300: `BinaryFactorizer`": lambda: estimators.BinaryFactorizer(rank, 0).fit_transform(wide),
        "The same: `qnbmf factorize`": command(f"factorize wide.csv --rank {rank} --out=wide"),
        "1,000 classes on 5,000 × 30: `PartsClassifier`": lambda: estimators.PartsClassifier().fit(tall, labels),
        "The same: `qnbmf classify`": command("classify tall.csv --label label --out=tall"),
    }.items():
        row(name, timed(job))


def table_jobs(count):
    frame, factorizer = write_table("planted.csv", table := planted(count)), estimators.BinaryFactorizer(12, 0)
    factorize = "factorize planted.csv --out=parts --overwrite"
    return {
        "`qnbmf factorize`, choosing the rank": command(factorize),
        "… `--rank 12 --kind counts`": command(f"{factorize} --rank 12 --kind counts"),
        "… `--rank 12 --exclusive`": command(f"{factorize} --rank 12 --exclusive"),
        "… `--rank 12 --kind plain --n-init 3`": command(f"{factorize} --rank 12 --kind plain --n-init 3"),
        "`qnbmf predict`, with its report": command(
            "predict planted.csv --ckpt_path=parts/model.ckpt --out=new --overwrite"
        ),
        "`BinaryFactorizer.fit`": lambda: factorizer.fit(frame),
        "… `transform`": lambda: factorizer.transform(frame),
        "… `score_samples`": lambda: factorizer.score_samples(frame),
        "… `fit` and `verdicts_`": lambda: factorizer.fit(frame).verdicts_,
        '… `fit_transform`, `kind="counts"`': lambda: clone(factorizer).set_params(kind="counts").fit_transform(frame),
        "… `fit_transform`, `exclusive`": lambda: clone(factorizer).set_params(exclusive=True).fit_transform(frame),
        "Trainer: `NBMF`, 3 searches": lambda: train(models.NBMF(12, search_epochs=5, restarts=2), table, epochs=15),
        "Trainer: `GroupNBMF`": lambda: train(models.GroupNBMF(12), table),
        "Trainer: `GroupNBMF`, `exclusive`": lambda: train(models.GroupNBMF(12, exclusive=True), table),
    }


def classifier_jobs(classify, source, classifier, samples, labels):
    """Return the jobs that are the same for a table and for photos. The commands read the file `source`."""
    classify = f"classify {source} {classify} --out=result --overwrite"
    return {
        "`qnbmf classify --balanced`": command(f"{classify} --balanced"),
        "`qnbmf classify`": command(classify),
        "`qnbmf predict`, with its report": command(
            f"predict {source} --ckpt_path=result/model.ckpt --out=new --overwrite"
        ),
        "`qnbmf export`": command("export result --out=model.onnx --overwrite"),
        "ONNX Runtime on that file": in_onnx_runtime("model.onnx", np.asarray(samples)),
        "`PartsClassifier.fit`": lambda: classifier.fit(samples, labels),
        "… `predict`": lambda: classifier.predict(samples),
        "… `explain`": lambda: classifier.explain(samples),
        "… `score_samples`": lambda: classifier.score_samples(samples),
        "… `fit`, balanced": lambda: clone(classifier).set_params(class_weight="balanced").fit(samples, labels),
    }


def class_jobs(count):
    table = planted(count)
    evidence = table[:, :4].sum(axis=1) + np.random.default_rng(0).normal(0, table.std(), count)
    labels = (evidence > np.quantile(evidence, 0.85)).astype(np.int64)  # One class is rare.
    frame = write_table("classes.csv", table, label=labels).drop(columns="label")
    jobs = classifier_jobs("--label label", "classes.csv", estimators.PartsClassifier(random_state=0), frame, labels)
    return jobs | {"Trainer: `TableNBMF`": lambda: train(models.TableNBMF(), table, labels)}


def photo_jobs(count):
    import timm

    from qnbmf.preprocessing.backbones import Backbone

    images, labels = crops(count, side=96)
    np.savez("photos.npz", images=images, labels=labels // 5)
    torch.manual_seed(0)
    torch.save(timm.create_model(TINY_BACKBONE).state_dict(), "tiny.pt")
    backbone = functools.partial(Backbone, TINY_BACKBONE, "tiny.pt")
    network = f"--backbone {TINY_BACKBONE} --weights tiny.pt"
    classifier = estimators.PartsClassifier(random_state=0, backbone=backbone())
    return classifier_jobs(network, "photos.npz", classifier, images / np.float32(255), labels // 5) | {
        "`qnbmf factorize`": command(f"factorize photos.npz {network} --out=parts --overwrite"),
        "`qnbmf predict`, with maps of defects": command(
            "predict photos.npz --ckpt_path=parts/model.ckpt --out=new --overwrite"
        ),
        "Trainer: `ConceptNBMF`": lambda: train(models.ConceptNBMF(backbone=backbone()), images, labels // 5),
    }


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
        "`qnbmf fit` of the same": command(f"{fit} --trainer.enable_progress_bar=false"),
    }


def search_jobs(count):
    from qnbmf.annealers import AutoAnnealer, TensorSearch
    from qnbmf.core import encode, factorize

    samples = grey_crops(count)
    basis = factorize(grey_crops(1000), 32).basis
    return {
        "`encode` at rank 32": lambda: encode(samples, basis, AutoAnnealer()),
        "… with `TensorSearch`": lambda: encode(samples, basis, TensorSearch()),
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
    write_table("planted.csv", table := planted(count))
    return {
        "`QuantumKMeans`": lambda: train(models.QuantumKMeans(8), table),
        "`QuantumClusterer`": lambda: estimators.QuantumClusterer(8, random_state=0).fit(table),
        "`qnbmf cluster`": command("cluster planted.csv --clusters 8 --out=clusters --overwrite"),
    }


def compare_sizes(make, unit, sizes, options):
    """Print a table of the jobs that `make` returns for a small and a large size. Each may need those before it."""
    header("Interface", f"{sizes[0]:,} {unit}", f"{sizes[1]:,}")
    runs = range(1 if options.quick else 2)  # The first may import and compile.
    small = {name: min(timed(job) for _ in runs) for name, job in make(sizes[0]).items()}
    large = {} if options.quick else make(sizes[1])
    for name, seconds in small.items():
        row(name, seconds, timed(large[name]) if large else "not run")


def time_tables(options):
    compare_sizes(table_jobs, "rows", (300, 20_000), options)


def time_classes(options):
    compare_sizes(class_jobs, "rows", (300, 20_000), options)


def time_photos(options):
    compare_sizes(photo_jobs, "photos", (30, 300), options)


def time_others(options):
    compare_sizes(layer_jobs, "crops", (300, 20_000), options)
    compare_sizes(search_jobs, "crops", (300, 20_000), options)
    compare_sizes(sampler_jobs, "spins", (20, 500), options)
    compare_sizes(cluster_jobs, "rows", (300, 50_000), options)


def main():
    sections = {name.removeprefix("time_"): value for name, value in globals().items() if name.startswith("time_")}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument(
        "sections", nargs="*", default=list(sections), help=f"any of {', '.join(sections)}; by default all"
    )
    parser.add_argument("--released", type=lambda path: Path(path).resolve(), help="a checkout of another version")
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
