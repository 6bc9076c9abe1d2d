"""Work on a GPU. Without one, these tests run on a pretend device, and the kernels in Triton's interpreter."""

import contextlib
import copy
import functools
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.plugins import MixedPrecision

from qnbmf import models
from qnbmf.annealers import (
    AutoAnnealer,
    ExactSolver,
    GreedyAnnealer,
    Polished,
    Recorded,
    SimulatedAnnealer,
    TensorSearch,
    devices,
)
from qnbmf.annealers.gpu import plans
from qnbmf.callbacks import PartPictures, PredictionWriter, ReconstructionPictures, UsagePictures
from qnbmf.cli import main
from qnbmf.core import Batch, Settings, State, alternation, encode, factorize, starts, subsets
from qnbmf.core.state import StoredCodes
from qnbmf.datamodules import ArrayDataModule, DigitsDataModule
from qnbmf.datamodules.samples import Samples
from qnbmf.errors import InputError
from qnbmf.estimators import BinaryFactorizer, PartsClassifier
from qnbmf.nn import BinaryCoder
from qnbmf.optim import CoordinateDescent
from qnbmf.qubo import QuboBatch, Solution
from qnbmf.schema import Schema
from qnbmf.testing import Conformance, awkward_batch, batch_of, brute_force, problem
from qnbmf.training import Trainer, silent_trainer
from qnbmf.workflows.analysis import analyse
from qnbmf.workflows.fitting import fit
from qnbmf.workflows.recipes import Request
from tests.models.examples import SMALL_MODELS
from tests.photos.examples import tiny_module
from tests.pretend_gpu import HAS_GPU, gpu, no_waits  # noqa: F401

pytestmark = pytest.mark.usefixtures("gpu")
needs_recent_torch = pytest.mark.skipif(
    torch.__version__ < "2.14" and not torch.cuda.is_available(),
    reason="Under torch 2.7, neither Triton's interpreter nor a resume on the pretend device works",
)
needs_triton = pytest.mark.skipif(not devices.has_triton(), reason="Triton is not installed")


def on_gpu(batch, parts=None):
    terms = (None if term is None else term.clone().cuda() for term in batch.tensors)
    return QuboBatch(*terms, batch.seed, parts=parts)


class TestOnTheGpu(Conformance):
    @pytest.fixture(
        params=[
            AutoAnnealer(),
            TensorSearch(),
            ExactSolver(),
            SimulatedAnnealer(),
            Polished(TensorSearch()),
            Recorded(TensorSearch(), reads=2, record=False),
        ],
        ids=repr,
    )
    def annealer(self, request):
        return lambda batch: request.param(on_gpu(batch))


@pytest.mark.parametrize("has_triton", [pytest.param(True, marks=needs_triton), False])
def test_a_batch_of_known_parts_is_solved_on_its_device_without_a_wait(has_triton, monkeypatch):
    monkeypatch.setattr(devices, "has_triton", lambda: has_triton)
    host = batch_of(*problem(rank=9, rows=20), start=np.ones((20, 9)))
    terms = [term.float().cuda() for term in host.tensors]
    with no_waits():
        solution = AutoAnnealer()(QuboBatch(*terms, parts="nonnegative"))
        assert all(values.is_cuda for values in solution.tensors)
    np.testing.assert_allclose(solution.energies, brute_force(host), atol=1e-4)
    assert solution.proven.all() == has_triton


@pytest.mark.parametrize("case", ["indefinite", "missing cells"])
def test_what_a_device_cannot_take_is_left_to_the_host(case):
    solution = AutoAnnealer()(on_gpu(batch := awkward_batch(case)))
    assert solution.tensors.codes.is_cpu
    np.testing.assert_allclose(solution.energies, brute_force(batch), atol=1e-9)


@needs_triton
@pytest.mark.parametrize(
    ("rank", "lowest", "annealer", "plan"),
    [
        (40, 0, AutoAnnealer(), plans.DEFAULT),
        (40, -1, AutoAnnealer(), plans.DEFAULT),
        (100, 0, AutoAnnealer(), plans.DEFAULT),
        (100, 0, AutoAnnealer(width=0), plans.QUICK),
        (100, 0, AutoAnnealer(width=4096), plans.THOROUGH),
        (1500, -1, AutoAnnealer(), plans.SPARSE),
    ],
)
def test_the_plan_follows_the_rank_the_sign_of_the_parts_and_the_width(rank, lowest, annealer, plan, monkeypatch):
    monkeypatch.setattr(devices, "_by_kernels", lambda terms, plan: plan)
    basis = np.random.default_rng(0).uniform(lowest, 1, (rank, 30)).astype(np.float32)  # G is singular, and rounded.
    assert annealer.solve(on_gpu(batch_of(basis, basis[:2]))) == plan


def test_a_value_that_is_not_finite_is_named_where_the_parts_are_unknown():
    batch = QuboBatch(torch.eye(2).cuda(), torch.tensor([[1, torch.nan]]).cuda())
    with pytest.raises(InputError, match=r"correlation holds nan at index \[0, 1\]"):
        AutoAnnealer()(batch)


def test_where_the_parts_are_known_a_row_of_nan_harms_no_other():
    batch = QuboBatch(torch.eye(2).cuda(), torch.tensor([[1, torch.nan], [1, 0]]).cuda(), parts="nonnegative")
    np.testing.assert_array_equal(TensorSearch()(batch).energies, [np.nan, -1])


def test_an_annealer_that_reads_arrays_gets_them_by_one_copy_of_each():
    def threshold(batch):
        assert (batch.gram.dtype, batch.start.dtype) == (np.float64, np.uint8)
        return Solution.of(batch, batch.correlation > batch.gram.diagonal() / 2)

    planted = torch.tensor([[1.0, 0, 1], [0, 1, 0]])
    batch = QuboBatch(torch.eye(3).cuda(), planted.half().cuda(), start=planted.flip(0).cuda())
    np.testing.assert_array_equal(threshold(batch).codes, planted)
    with no_waits():
        np.testing.assert_array_equal(GreedyAnnealer()(batch.starting_from(np.ones((2, 3)))).codes, planted)


@pytest.mark.parametrize("settings", [{}, {"annealer": TensorSearch()}], ids=repr)
def test_a_step_of_the_layer_never_waits_and_learns_as_on_the_cpu(settings):
    def step(coder, inputs):
        codes = coder(inputs.requires_grad_())
        (loss := coder.loss(inputs, codes) + coder.decode(codes).square().mean()).backward()
        return loss.detach()

    moved = copy.deepcopy(coder := BinaryCoder(8, 5, **settings)).cuda()
    for inputs in torch.randn(3, 100, 8):
        moved_inputs = inputs.cuda()
        with no_waits():
            loss = step(moved, moved_inputs)
        torch.testing.assert_close(loss.cpu(), step(coder, inputs), rtol=1e-3, atol=0)
        torch.testing.assert_close(moved_inputs.grad.cpu(), inputs.grad, rtol=0, atol=1e-4)


def test_the_layer_takes_a_plain_function_that_works_on_the_host():
    def solve(batch):
        return Solution(ExactSolver()(batch).codes.tolist(), None, None)

    coder, inputs = BinaryCoder(8, 5, solve).eval(), torch.randn(20, 8)
    expected = coder(inputs)
    assert torch.equal(coder.cuda()(inputs.cuda()), expected.cuda())


@pytest.mark.skipif(HAS_GPU, reason="it tests the pretend device")
def test_the_pretend_device_notices_waits_and_mixed_devices():
    with pytest.raises(AssertionError, match=r"waited at .*qubo\.py"), no_waits():
        ExactSolver()(on_gpu(awkward_batch("plain")))
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2).cuda() + torch.ones(2)


@needs_triton
@needs_recent_torch
def test_the_kernels_find_the_brute_force_minimum(pytestconfig):
    # Triton reads the variable when it is imported, so this takes a new process.
    environment = os.environ | {"TRITON_INTERPRET": "0" if HAS_GPU else "1"}
    subprocess.run([sys.executable, "-m", "tests.kernel_job"], cwd=pytestconfig.rootpath, env=environment, check=True)


@needs_recent_torch
@pytest.mark.parametrize("name", SMALL_MODELS)
def test_every_model_trains_resumes_and_predicts_on_the_gpu_as_on_the_cpu(name, tmp_path):
    scores = {}
    for accelerator in ("cpu", "gpu"):
        folder, data, path = tmp_path / accelerator, DigitsDataModule(train_size=300), None
        for epochs in (2, 3):
            callbacks = [PartPictures(), ReconstructionPictures(), UsagePictures(), PredictionWriter(folder)]
            trainer = Trainer(max_epochs=epochs, accelerator=accelerator, default_root_dir=folder, callbacks=callbacks)
            trainer.fit(model := SMALL_MODELS[name](), datamodule=data, ckpt_path=path)
            path = trainer.checkpoint_callback.path
        scores[accelerator] = trainer.test(model, datamodule=data)[0]
        outputs = trainer.predict(model, datamodule=data)[0]
    for metric, value in scores["cpu"].items():
        if "seconds" not in metric:
            assert scores["gpu"][metric] == pytest.approx(value, rel=0.1, abs=0.08), metric
    model.trainer = None
    HostPickler(io.BytesIO()).dump(model)  # Its pickle opens without a GPU.
    loaded = models.Model.load_from_checkpoint(path)
    for key, values in loaded(data.splits["predict"][:][0]).items():
        assert torch.isclose(values.float(), outputs[key].float(), atol=1e-2).float().mean() > 0.98


def noisy_sums(samples=120, features=12):
    generator = torch.Generator().manual_seed(0)
    codes, parts, noise = (
        torch.rand(shape, generator=generator) for shape in [(samples, 5), (5, features), (samples, features)]
    )
    return (codes.round() @ parts + 0.1 * noise) / 4


@pytest.mark.parametrize("has_triton", [pytest.param(True, marks=needs_triton), False])
@pytest.mark.parametrize(
    ("options", "on_subsets"),
    [
        ({"search_epochs": 5}, True),
        ({}, False),
        ({"search_epochs": 5, "signed": True, "offset": True, "sparsity": 0.01}, False),
        ({"column_weights": np.arange(12.0), "exclusivity": 0.01}, False),
    ],
)
def test_a_step_of_the_alternation_never_waits_and_learns_as_on_the_cpu(options, on_subsets, has_triton, monkeypatch):
    monkeypatch.setattr(devices, "has_triton", lambda: has_triton)
    settings, states = Settings.of(optimizer=CoordinateDescent, steps=4, start="samples", **options), []
    for rows in (noisy_sums(), noisy_sums().cuda()):
        batches = [Batch(rows[:70]).examined(), Batch(rows[70:], 70).examined()]
        if on_subsets:
            batches = subsets._pieces(rows, len(rows), settings.objective)[0]
        states.append(state := State.zeros(settings, 9, 12, like=rows))
        starts.initialize(state, settings, batches)
        state.basis.detach()[3] = 0  # It must be reseeded.
        with no_waits() if rows.is_cuda else contextlib.nullcontext():
            for _ in range(5):
                alternation.step(state, settings, batches.copy, AutoAnnealer())
    assert states[1].codes.bits.is_cuda
    assert list(map(float, states[1].losses)) == pytest.approx(list(map(float, states[0].losses)), rel=0.02)


@pytest.mark.parametrize("options", [{}, {"signed": True, "offset": True}, {"column_weights": np.arange(12.0)}])
def test_coordinate_descent_on_the_device_takes_the_steps_of_the_kernel(options):
    rows, codes = noisy_sums().double(), torch.rand(120, 6, generator=torch.Generator().manual_seed(0)).round()
    codes[:, 2] = 0
    optimizer = functools.partial(CoordinateDescent, upper=0.2)
    host, device = (
        factorize(own, 6, epochs=0, initial_codes=codes, optimizer=optimizer, steps=3, alpha=0, **options).basis
        for own in (rows, rows.cuda())
    )
    torch.testing.assert_close(device.cpu(), host, rtol=0, atol=1e-5)


def test_codes_are_stored_on_the_device_as_numpy_packs_them():
    codes = torch.rand(7, 11, generator=torch.Generator().manual_seed(0)).round().byte()
    stored = StoredCodes.of(codes.cuda(), annealed=True)
    np.testing.assert_array_equal(stored.bits.cpu(), np.packbits(codes.numpy(), axis=1))
    stored.switch_off((torch.arange(11) == 9).cuda())
    read, annealed = stored.read(2, 6, 11)
    assert annealed.tolist() == [*(codes[2:, 9] == 0).tolist(), False]
    codes[:, 9] = 0
    assert read.tolist() == [*codes[2:].tolist(), [0] * 11]


@pytest.mark.parametrize("start", ["rotation", "halves", "kmeans", "nmf", "random"])
def test_a_fit_of_tensors_on_the_gpu_ends_there_and_as_well_as_on_the_cpu(start):
    settings = {"start": start, "subset_steps": 4, "epochs": 1, "optimizer": CoordinateDescent, "steps": 5}
    host, device = (factorize(rows, 5, **settings) for rows in (noisy_sums(), noisy_sums().cuda()))
    assert all(values.is_cuda for values in (device.codes, device.basis, device.offset))
    assert device.losses == pytest.approx(host.losses, rel=0.05)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_autocast_and_a_default_device_change_no_factor(device):
    def factors():
        found = factorize(rows, 5, subset_steps=4, epochs=1, offset=True, steps=5)
        return found.codes, found.basis, encode(rows, found.basis)

    rows = noisy_sums().to(device)
    expected = factors()
    # The pretend device computes on the CPU. As a default, "meta" fails every tensor that "cuda" would misplace.
    autocast = torch.autocast(device if HAS_GPU else "cpu", torch.bfloat16)
    for mode in (autocast, torch.device("cuda" if HAS_GPU else "meta")):
        with mode:
            found = factors()
        assert all(map(torch.equal, found, expected))


@pytest.fixture
def solved_on(monkeypatch):
    """The kind of device of each batch that `AutoAnnealer` is given."""
    kinds, solve = [], devices.solve
    monkeypatch.setattr(devices, "solve", lambda *own: kinds.append(own[0].tensors.gram.device.type) or solve(*own))
    return kinds


@pytest.fixture
def remove_gpu(monkeypatch):
    def remove():
        monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: False))
        monkeypatch.setattr(CUDAAccelerator, "auto_device_count", staticmethod(lambda: 0))

    return remove


class HostPickler(pickle.Pickler):
    def persistent_id(self, value):
        assert not (isinstance(value, torch.Tensor) and value.is_cuda)


@pytest.mark.parametrize(
    ("kind", "settings", "method", "by"),
    [
        (BinaryFactorizer, {"n_init": 1}, "transform", "tensor"),
        (BinaryFactorizer, {"kind": "counts"}, "transform", "argument"),
        (PartsClassifier, {}, "predict", "tensor"),
    ],
)
def test_an_estimator_fits_on_the_gpu_and_then_works_without_one(kind, settings, method, by, solved_on, remove_gpu):
    rows = noisy_sums()
    labels = (rows[:, 0] > rows[:, 0].median()).long()
    X, y, device = (rows.cuda(), labels.cuda(), None) if by == "tensor" else (rows.numpy(), labels.numpy(), "cuda")
    estimator = kind(n_components=3, random_state=0, max_iter=1, device=device, **settings).fit(X, y)
    answers = getattr(estimator, method)(X)
    assert set(solved_on) == {"cuda"}
    assert np.isfinite(estimator.score(X, y))
    HostPickler(file := io.BytesIO()).dump(estimator)
    remove_gpu()
    with pytest.warns(UserWarning, match="no GPU") if device else contextlib.nullcontext():
        assert np.mean(getattr(pickle.loads(file.getvalue()), method)(rows.numpy()) == answers) > 0.98


@pytest.mark.parametrize(("free", "is_kept"), [(2**30, True), (1000, False)])
def test_training_data_that_fits_is_moved_once(free, is_kept, monkeypatch):
    reads, read = [], Samples._tensor
    monkeypatch.setattr(Samples, "_tensor", lambda *given: reads.append(len(given[1])) or read(*given))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, free))
    fit(models.NBMF(3, steps=2), Schema((12,)), Samples(noisy_sums().numpy()), 3, torch.device("cuda", 0))
    assert (reads == [120]) == is_kept


def test_a_gpu_that_is_not_there_is_refused(remove_gpu):
    np.save("rows.npy", rows := noisy_sums().numpy())
    with pytest.raises(InputError, match="no such CUDA GPU"):
        BinaryFactorizer(device="cuda:99").fit(rows)
    with pytest.raises(InputError, match="not 'mps'"):
        BinaryFactorizer(device="mps").fit(rows)
    remove_gpu()
    with pytest.raises(InputError, match="no such CUDA GPU"):
        PartsClassifier(device="cuda").fit(rows, np.arange(120) % 2)
    for command in ("factorize rows.npy", "classify rows.npy", "cluster rows.npy --clusters 2", "fit --config digits"):
        with pytest.raises(SystemExit, match="no such CUDA GPU"):
            main([*command.split(), "--accelerator", "gpu"])


@pytest.mark.parametrize(
    "command", ["factorize --rank 3 --epochs 1", "classify --rank 3 --epochs 1", "cluster --clusters 2"]
)
def test_a_command_runs_on_the_gpu_and_its_result_works_without_one(command, solved_on, remove_gpu):
    rows = noisy_sums().numpy()
    np.savez("rows.npz", X=rows, y=rows[:, 0] > np.median(rows[:, 0]))
    name, *options = command.split()
    main([name, "rows.npz", *options, "--out", "out", "--accelerator", "gpu"])
    assert name == "cluster" or "cuda" in solved_on
    solved_on.clear()
    main(["predict", "rows.npz", "--ckpt_path", "out", "--out", "there", "--accelerator", "gpu"])
    assert "cpu" not in solved_on
    remove_gpu()
    main(["predict", "rows.npz", "--ckpt_path", "out", "--out", "here"])
    table = "predictions.csv" if name == "cluster" else "codes.csv"
    here, there = (Path(folder, table).read_text().splitlines() for folder in ("here", "there"))
    assert np.mean(np.array(here) == there) > 0.95


def test_the_backbone_takes_many_photos_at_once_on_the_gpu():
    sizes, network = [], tiny_module(patch=14)
    network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    images = np.random.default_rng(0).random((20, 3, 8, 8), np.float32)
    request = Request(rank=4, epochs=1, backbone=network, device=torch.device("cuda", 0))
    model = analyse(ArrayDataModule(images, val_size=0, test_size=0), request).model
    assert max(sizes) == 20
    assert model.basis.is_cpu


def test_a_config_that_was_saved_on_the_gpu_works_without_one(solved_on, remove_gpu):
    small = "--trainer.max_epochs 1 --data.train_size 50 --model.rank 3 --trainer.limit_val_batches 0"
    main(f"fit --config digits {small} --accelerator gpu --trainer.devices [0]".split())
    assert set(solved_on) == {"cuda"}
    remove_gpu()
    solved_on.clear()
    main(["fit", "--config", "runs/digits/version_0/config.yaml"])
    assert set(solved_on) == {"cpu"}


def test_a_rank_above_the_cpus_limit_trains_only_on_a_gpu_and_predicts_anywhere(monkeypatch):
    monkeypatch.setattr("qnbmf.core.state.MAX_RANK", 4)
    data = Schema((12,)), Samples(noisy_sums().numpy())
    for train in (lambda: fit(models.NBMF(5), *data, 1), lambda: factorize(noisy_sums(), 5)):
        with pytest.raises(InputError, match="to 4, or to 4096 on a GPU, not 5"):
            train()
    fit(model := models.NBMF(5, steps=2), *data, 1, torch.device("cuda", 0))
    assert model(noisy_sums())["codes"].is_cpu


@pytest.mark.parametrize("name", ["FCNN", "CodeClassifier"])
def test_a_network_learns_as_well_in_float16_with_a_loss_scaler(name):
    def accuracy(**settings):
        trainer, data = silent_trainer(max_epochs=3, **settings), DigitsDataModule(batch_size=32, val_size=0)
        trainer.fit(model := getattr(models, name)(optimizer=functools.partial(torch.optim.Adam, lr=0.01)), data)
        return trainer.test(model, data, verbose=False)[0]["test/accuracy"]

    device = "cuda" if HAS_GPU else "cpu"
    scaler = torch.amp.GradScaler(device, init_scale=2.0**24)  # The first steps overflow, and must be skipped.
    mixed = accuracy(accelerator=device, plugins=[MixedPrecision("16-mixed", device, scaler)])
    assert scaler.get_scale() < 2**24
    assert mixed > accuracy(accelerator="cpu") - 0.05 > 0.75


def test_a_loss_scaler_is_refused_by_a_factorization():
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    with pytest.raises(InputError, match="'16-mixed' scales a loss"):
        Trainer(accelerator="gpu", plugins=[plugin]).fit(models.NBMF(3), DigitsDataModule(train_size=50))
