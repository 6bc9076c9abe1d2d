"""Models under the usual settings of a Trainer: the right result, or a clear refusal.

The Trainer is Lightning's own, since ours differs from it only in its defaults.
"""

import functools

import lightning.pytorch as lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from sklearn.datasets import load_digits
from torch.utils import data

from qnbmf import checkpoints, models
from qnbmf.callbacks import LastCheckpoint
from qnbmf.errors import InputError
from qnbmf.integration.trainer_settings import check_hardware
from qnbmf.training import Trainer
from tests.models.examples import KINDS, SMALL_MODELS

IMAGES, LABELS = (torch.tensor(values[:90]) for values in (load_digits().images / 16, load_digits().target % 3))
IMAGES = IMAGES.float()
TRAIN, NEW = data.TensorDataset(IMAGES[:60], LABELS[:60]), IMAGES[60:]


def loader(dataset=TRAIN, **settings):
    return data.DataLoader(dataset, **{"batch_size": 15} | settings)


class Case:
    """One model under one kind of Trainer."""

    def __init__(self, name, kind=lightning.Trainer):
        self.name, self.kind, self.make = name, kind, SMALL_MODELS[name]
        if name == "QuantumKMeans":  # Otherwise it converges in one epoch, and stops the Trainer.
            self.make = functools.partial(self.make, steps=1)
        self.by_epoch = self.make().sums_over_epoch
        self.steps = 1 if self.by_epoch else 4  # In an epoch.

    def trainer(self, **settings):
        silence = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        return self.kind(**{"accelerator": "cpu", "max_epochs": 2, "enable_checkpointing": False} | silence | settings)

    def fit(self, *loaders, model=None, path=None, **settings):
        model = self.make() if model is None else model
        self.trainer(**settings).fit(model, *(loaders or [loader()]), ckpt_path=path)
        return model.eval()

    @functools.cache  # noqa: B019
    def plain(self, epochs=2):
        return self.fit(max_epochs=epochs)

    def check_same(self, model, epochs=2):
        torch.testing.assert_close(model.state_dict(), self.plain(epochs).state_dict(), rtol=0, atol=0)

    def check_as_good(self, model):
        assert loss(model) < 1.15 * loss(self.plain()) + 0.02


@torch.no_grad()
def loss(model):
    """Return what the model lowers, on the training images: reconstruction error, distance or Brier score."""
    outputs = model(samples := IMAGES[:60])
    if "distances" in outputs:
        return outputs["distances"].amin(dim=1).square().mean().sqrt()
    if model.decode(outputs) is not None:
        return (samples - model.reconstruct(samples)).norm() / samples.norm()
    return (outputs["probabilities"] - torch.eye(3)[LABELS[:60]]).square().mean().sqrt()


def untimed(metrics):
    assert metrics
    return {name: value for name, value in metrics.items() if not name.endswith("seconds")}


case_of = functools.cache(Case)


@pytest.fixture(params=KINDS)
def case(request):
    return case_of(request.param)


def only(*names):
    return pytest.mark.parametrize("case", names, indirect=True)


@only(*SMALL_MODELS)
def test_each_precision(case):
    double = case.fit(precision="64-true")
    assert double.rows(NEW).dtype == torch.float64
    case.check_as_good(double)
    (case.check_same if case.by_epoch else case.check_as_good)(case.fit(precision="bf16-mixed"))
    for precision in ("bf16-true", "16-true"):
        with pytest.raises(InputError, match=precision):
            case.fit(precision=precision)
    torch.set_default_dtype(torch.float64)
    try:
        case.check_as_good(case.fit())
    finally:
        torch.set_default_dtype(torch.float32)


def test_limits_on_steps_and_batches(case):
    case.check_same(case.fit(max_epochs=None, max_steps=2 * case.steps))
    limited = case.fit(limit_train_batches=2)
    torch.testing.assert_close(limited.state_dict(), case.fit(loader(data.Subset(TRAIN, range(30)))).state_dict())
    assert case.fit(loader(), loader(), fast_dev_run=True).is_initialized


class StopInSecondEpoch(lightning.Callback):
    def on_train_batch_end(self, trainer, model, outputs, batch, index):
        trainer.should_stop |= (trainer.current_epoch, index) == (1, 1)


def test_a_stop_inside_an_epoch_resumes_from_the_last_whole_one(case):
    last = LastCheckpoint()
    stopped = case.fit(callbacks=[StopInSecondEpoch(), last], enable_checkpointing=True)
    assert torch.load(last.path)["global_step"] == case.steps
    case.check_same(case.fit(path=last.path))
    if case.by_epoch:  # Any checkpoint of theirs holds whole epochs.
        stopped.trainer.save_checkpoint("own.ckpt")
        case.check_same(case.fit(path="own.ckpt"))
        torch.testing.assert_close(models.Model.load_from_checkpoint(last.path)(NEW), stopped(NEW))


def test_a_time_limit_leaves_a_model_that_answers_and_resumes(case):
    last = LastCheckpoint()
    stopped = case.fit(max_epochs=None, max_time={"microseconds": 1}, callbacks=[last], enable_checkpointing=True)
    if stopped.is_initialized:
        assert loss(stopped).isfinite()
        case.check_same(case.fit(path=last.path))
    else:
        with pytest.raises(InputError, match="not trained"):
            stopped(NEW)


@pytest.mark.filterwarnings("ignore:val_check_interval")
def test_validation_intervals_and_early_stopping(case):
    metrics = {"QuantumKMeans": "val/inertia", "NBMF": "val/rmse", "NMF": "val/rmse", "GroupNBMF": "val/rmse"}
    metric = metrics.get(case.name, "val/cross_entropy")
    never_better = EarlyStopping(metric, min_delta=1e9, patience=case.steps)
    best = ModelCheckpoint(monitor=metric)
    settings = {"val_check_interval": 0.25, "callbacks": [never_better, best], "enable_checkpointing": True}
    stopped = case.fit(loader(), loader(), max_epochs=9, **settings)
    assert stopped.trainer.global_step == case.steps + 1
    assert loss(models.Model.load_from_checkpoint(best.best_model_path)).isfinite()
    case.check_same(case.fit(loader(), loader(), check_val_every_n_epoch=2))
    if case.by_epoch:
        with pytest.raises(InputError, match="cannot be a time"):
            case.fit(loader(), loader(), val_check_interval={"seconds": 5})


@only("NBMF", "NMF", "FCNN")
def test_a_scheduler_is_followed(case):
    def with_scheduler():
        optimizer = type(model).configure_optimizers(model)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    model = case.make()
    model.configure_optimizers = with_scheduler
    (optimizer,) = case.fit(model=model).trainer.optimizers
    assert optimizer.param_groups[0]["lr"] == optimizer.defaults["lr"] / 4
    assert loss(model).isfinite()


class Shuffling(data.IterableDataset):
    def __iter__(self):
        return (TRAIN[index] for index in torch.randperm(60))


def test_samplers_and_streams_that_shuffle(case):
    samplers = [data.SubsetRandomSampler(range(60)), data.WeightedRandomSampler([1.0] * 60, 60, replacement=False)]
    for shuffled in [loader(shuffle=True), loader(Shuffling()), *(loader(sampler=sampler) for sampler in samplers)]:
        case.check_as_good(case.fit(shuffled))


@only("NBMFClassifier", "FCNN", "QuantumKMeans")
def test_several_loaders_and_dictionary_batches(case):
    def named(samples):
        return dict(zip(("image", "label"), data.default_collate(samples), strict=True))

    halves = [loader(data.Subset(TRAIN, indices), collate_fn=named) for indices in (range(20), range(20, 60))]
    case.check_same(model := case.fit(loader(collate_fn=named), halves))
    both = case.trainer().test(model, halves, verbose=False)
    (alone,) = case.trainer().test(model, halves[1], verbose=False)
    assert {name: both[1][f"{name}/dataloader_idx_1"] for name in untimed(alone)} == pytest.approx(untimed(alone))
    assert [len(outputs) for outputs in case.trainer().predict(model, halves)] == [2, 3]
    with pytest.raises(InputError, match="one loader"):
        case.fit(halves)
    with pytest.raises(InputError, match="'odd'"):
        case.fit(loader(collate_fn=lambda samples: {"odd": data.default_collate(samples)[0]}))


def test_every_pass_sees_the_batch_transfer_hooks(case):
    class Hooked(lightning.LightningDataModule):
        def train_dataloader(self):
            return loader(data.TensorDataset(-4 * IMAGES[:60], LABELS[:60]))

        def on_before_batch_transfer(self, batch, index):
            return -batch[0], batch[1]

        def on_after_batch_transfer(self, batch, index):
            return batch[0] / 4 if self.trainer.training else batch[0], batch[1]

    case.check_same(case.fit(Hooked()))


@only("NBMF", "FCNN", "DistanceClassifier")
def test_a_resume_takes_a_changed_optimizer(case):
    case.fit(callbacks=[last := LastCheckpoint()], enable_checkpointing=True)
    own = checkpoints.saved_optimizer(checkpoints.read(last.path))
    for frozen in (functools.partial(own, lr=0.0), functools.partial(torch.optim.SGD, lr=0.0)):
        with pytest.warns(UserWarning, match="Training goes on with"):
            resumed = case.fit(model=case.make(optimizer=frozen), path=last.path, max_epochs=3)
        (optimizer,) = resumed.trainer.optimizers
        assert (type(optimizer), optimizer.param_groups[0]["lr"]) == (frozen.func, 0)


@only("NBMF", "FCNN", "QuantumKMeans")
def test_a_model_that_is_not_trained_says_so(case):
    (trainer := case.trainer()).fit(case.make(), loader())
    with pytest.warns(UserWarning, match="not trained"):
        trainer.fit(second := case.make(), loader())
    for model in (second, case.make()):
        with pytest.raises(InputError, match="not trained"):
            model(NEW)
        with pytest.raises(InputError, match="not trained"):
            case.trainer().test(model, loader())


def test_a_test_after_a_fit_needs_no_model(case):
    (trainer := case.trainer(enable_checkpointing=True)).fit(model := case.make(), loader())
    (logged,) = trainer.test(dataloaders=loader(), verbose=False, ckpt_path="best")
    (expected,) = case.trainer().test(model, loader(), verbose=False)
    assert untimed(logged) == pytest.approx(untimed(expected))


@only(*SMALL_MODELS)
def test_a_new_model_loads_a_state_dict(case):
    weights = {name: values.clone() for name, values in case.plain().state_dict().items()}
    (model := case.make()).load_state_dict(weights)
    torch.testing.assert_close(model.eval()(NEW), case.plain()(NEW), rtol=0, atol=0)


def test_our_trainer_takes_more_steps_than_its_default_epochs():
    case = Case("NMF", Trainer)
    assert case.fit(max_epochs=None, max_steps=30).trainer.global_step == 30
    assert case.fit(max_epochs=None).trainer.current_epoch == 10


def test_loader_workers_that_persist_lose_no_epoch():
    case = Case("NBMF", Trainer)
    case.check_same(case.fit(loader(num_workers=1, persistent_workers=True)))


def test_an_apple_gpu_is_refused_with_advice(monkeypatch):
    trainer = Case("NBMF", lightning.Trainer).trainer()
    monkeypatch.setattr(type(trainer.strategy), "root_device", torch.device("mps"))
    with pytest.raises(InputError, match='accelerator="cpu"'):
        check_hardware(trainer)


def test_a_subclass_may_add_parameters():
    class Extended(models.NBMF):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.gain = torch.nn.Parameter(torch.ones(3))

    case = Case("NBMF", Trainer)
    extended = case.fit(model=Extended(rank=9, steps=20))
    assert torch.equal(extended.basis, case.plain().basis)
    (new := Extended(rank=9)).load_state_dict(extended.state_dict() | {"gain": torch.zeros(3)})
    assert not new.gain.any()


def test_nmf_under_shuffling_is_no_worse_than_in_order():
    case = Case("NMF", Trainer)
    shuffled = case.fit(loader(sampler=data.SubsetRandomSampler(range(60))), max_epochs=30)
    assert loss(shuffled) < 1.01 * loss(case.plain(30))


def test_float64_fits_an_exact_table():
    generator = torch.Generator().manual_seed(0)
    samples = torch.rand(80, 3, generator=generator).round().double() @ torch.rand(3, 9, generator=generator).double()
    model = Case("NBMF", Trainer).fit(loader(samples), model=models.NBMF(3), precision="64-true", max_epochs=5)
    assert (samples - model.reconstruct(samples)).norm() < 1e-3 * samples.norm()
