"""What every model promises."""

import ast
import copy
import inspect
import re
from pathlib import Path

import lightning.pytorch as lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from sklearn import metrics
from sklearn.datasets import load_digits
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, TensorDataset

from qnbmf import annealers, checkpoints, models
from qnbmf.annealers import Annealer, Audited, AutoAnnealer, Recorded
from qnbmf.datamodules import ArrayDataModule, DigitsDataModule
from qnbmf.errors import InputError
from qnbmf.estimators import BinaryFactorizer
from qnbmf.training import Trainer, silent_trainer
from tests.models.examples import KINDS, SMALL_MODELS

every_model = pytest.mark.parametrize("make", SMALL_MODELS.values(), ids=list(SMALL_MODELS))
every_kind = pytest.mark.parametrize("make", [SMALL_MODELS[name] for name in KINDS], ids=KINDS)


def digits(**settings):
    return DigitsDataModule(train_size=101, val_size=31, test_size=40, **settings)


def fit(model, epochs, data=None, path=None, **settings):
    trainer = Trainer(max_epochs=epochs, enable_progress_bar=False, **settings)
    trainer.fit(model, datamodule=data or digits(), ckpt_path=path)
    return trainer


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_no_model_is_left_out():
    assert set(SMALL_MODELS) == {name for name in models.__all__ if not inspect.isabstract(getattr(models, name))}


@every_model
def test_three_epochs_and_three_more_equal_six(make):
    trainer = fit(whole := make(), 6)

    class Interrupt(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.current_epoch == 3:
                trainer.stopped_at = trainer.checkpoint_callback.path
                raise RuntimeError("stopped")

    for stopped in (Trainer(max_epochs=3), Trainer(max_epochs=6, callbacks=Interrupt())):
        try:
            stopped.fit(make(), datamodule=digits())
        except RuntimeError:
            assert stopped.stopped_at
        again = fit(resumed := make(), 6, path=stopped.checkpoint_callback.path)
        assert_same_weights(resumed, whole)
        assert again.global_step == trainer.global_step or trainer.should_stop


@every_model
def test_a_seed_gives_one_result_on_any_number_of_threads(make):
    results = []
    for count, seed in [(1, 5), (3, 5), (1, 6)]:
        torch.set_num_threads(count)
        silent_trainer(max_epochs=2).fit(model := make(seed=seed), datamodule=digits())
        results.append(model)
    torch.testing.assert_close(results[0].state_dict(), results[1].state_dict())
    with pytest.raises(AssertionError):
        assert_same_weights(results[0], results[2])


@every_model
def test_a_checkpoint_is_plain_data_and_predicts_alone_and_row_by_row(make):
    trainer = fit(model := make(), 2, data := digits())
    path = trainer.checkpoint_callback.path
    assert torch.load(path, weights_only=True)["qnbmf"]["format"] == checkpoints.FORMAT_VERSION
    loaded, samples = models.Model.load_from_checkpoint(path), data.splits["test"][:6][0]
    assert type(loaded) is type(model)
    torch.testing.assert_close(loaded(samples), model.eval()(samples))
    in_batch = {key: value[2:3] for key, value in loaded(samples).items()}
    torch.testing.assert_close(loaded(samples[2:3]), in_batch, rtol=1e-5, atol=1e-4)  # float32 sums round by batch.


@every_kind
def test_lightnings_own_trainer_and_a_plain_loader_will_do(make):
    data = digits()
    data.setup()
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", enable_progress_bar=False, enable_model_summary=False)
    loader = DataLoader(TensorDataset(*data.splits["train"][:]), batch_size=40)
    trainer.fit(model := make(), loader, loader)
    loaded = type(model).load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert_same_weights(loaded, model)


def test_metrics_match_scikit_learn_over_uneven_batches():
    trainer = fit(model := SMALL_MODELS["NBMFClassifier"](), 2, data := digits(batch_size=17))
    (logged,) = trainer.test(model, datamodule=data, verbose=False)
    samples, labels = data.splits["test"][:]
    outputs = model(samples)
    guesses, error = outputs["probabilities"].argmax(dim=1), samples - model.reconstruct(samples)
    expected = {
        "accuracy": metrics.accuracy_score(labels, guesses),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, guesses),
        "cross_entropy": metrics.log_loss(labels, outputs["probabilities"].numpy()),
        "rmse": error.square().mean().sqrt(),
        "relative_error": error.norm() / samples.norm(),
        "zeros": (outputs["codes"] == 0).float().mean(),
    }
    for name, value in expected.items():
        assert logged[f"test/{name}"] == pytest.approx(float(value), rel=1e-5)
    assert logged["test/solver_seconds"] > 0


@pytest.mark.parametrize("name", ["NBMFClassifier", "NMFClassifier", "FCNN"])
def test_tensorboard_gets_one_point_for_each_epoch(name):
    events = EventAccumulator(fit(SMALL_MODELS[name](), 3).log_dir).Reload()
    for tag in ("val/accuracy", "val/balanced_accuracy", "val/cross_entropy"):
        assert [point.step for point in events.Scalars(tag)] == [0, 1, 2]


@pytest.mark.parametrize(("value", "complaint"), [(np.nan, "not a number"), (np.inf, "infinite"), (-1, "negative")])
@pytest.mark.parametrize("name", ["NBMF", "NMF"])
def test_a_bad_value_is_named(name, value, complaint):
    data = np.ones((8, 3))
    data[5, 2] = value
    with pytest.raises(InputError, match=f"(?i)(sample|row) 5.*(feature|column) 2.*{complaint}"):
        silent_trainer().fit(SMALL_MODELS[name](), datamodule=ArrayDataModule(data))


def test_a_checkpoint_cannot_name_code_to_run(tmp_path):
    checkpoint = torch.load(fit(SMALL_MODELS["NBMF"](), 1).checkpoint_callback.path)
    checkpoint["hyper_parameters"] |= {"_instantiator": "sys.exit", "annealer": {"class_path": "sys.exit"}}
    torch.save(checkpoint, tmp_path / "planted.ckpt")
    assert type(models.NBMF.load_from_checkpoint(tmp_path / "planted.ckpt").annealer).__name__ == "AutoAnnealer"
    torch.save(checkpoint | {"call": print}, tmp_path / "pickled.ckpt")
    with pytest.raises(InputError, match="plain data"):
        models.NBMF.load_from_checkpoint(tmp_path / "pickled.ckpt")


def test_a_later_format_is_refused(tmp_path):
    checkpoint = torch.load(fit(SMALL_MODELS["FCNN"](), 1).checkpoint_callback.path)
    checkpoint["qnbmf"]["format"] = 99
    torch.save(checkpoint, tmp_path / "later.ckpt")
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        models.Model.load_from_checkpoint(tmp_path / "later.ckpt")


@pytest.mark.parametrize(
    ("name", "weights", "value"),
    [("NBMF", "basis", np.nan), ("NBMF", "basis", np.inf), ("TableNBMF", "head.linear", np.nan)],
)
def test_a_checkpoint_whose_weights_are_not_numbers_is_refused(name, weights, value):
    checkpoint = torch.load(fit(SMALL_MODELS[name](), 1).checkpoint_callback.path)
    checkpoint["state_dict"][weights][0, 0] = value
    torch.save(checkpoint, "diverged.ckpt")
    with pytest.raises(InputError, match="not numbers"):
        models.Model.load_from_checkpoint("diverged.ckpt")


@pytest.mark.parametrize("name", ["NBMF", "GroupNBMF", "ConceptNBMF"])
def test_an_audit_or_a_record_around_the_annealer_changes_no_factor(name):
    fit(plain := SMALL_MODELS[name](), 2, data := DigitsDataModule(train_size=30, val_size=0))
    for wrapper in (Audited, Recorded):
        fit(wrapped := SMALL_MODELS[name](annealer=wrapper(plain.annealer)), 2, data)
        assert torch.equal(wrapped.basis, plain.basis)
        assert torch.equal(wrapped.parts, plain.parts)


def test_an_audit_or_a_record_changes_no_factor_of_the_estimator():
    samples = load_digits().data[:150]
    plain, *wrapped = (
        BinaryFactorizer(5, annealer=annealer, random_state=0).fit(samples).components_
        for annealer in (AutoAnnealer(), Audited(AutoAnnealer()), Recorded(AutoAnnealer(), record="calls.db"))
    )
    np.testing.assert_array_equal(wrapped, [plain, plain])


def test_no_code_outside_the_annealers_asks_one_for_its_type():
    kinds = {name for name, kind in vars(annealers).items() if inspect.isclass(kind) and issubclass(kind, Annealer)}
    assert "AutoAnnealer" in kinds
    package = Path(annealers.__file__).parent
    for path in set(package.parent.rglob("*.py")) - set(package.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Compare | ast.Call) and re.match(
                r"(isinstance|issubclass|type)\(", ast.unparse(node)
            ):
                assert not set(re.findall(r"\w+", ast.unparse(node))) & (kinds - {"Annealer"}), (path, node.lineno)


@pytest.mark.parametrize("name", ["NBMF", "NMF", "TableNBMF", "ConceptNBMF"])
def test_a_callback_can_copy_the_model_in_the_midst_of_a_fit(name):
    copies = []
    keep = LambdaCallback(on_validation_end=lambda _, model: copies.append(copy.deepcopy(model)))
    fit(model := SMALL_MODELS[name](), 1, data := digits(), callbacks=keep)
    samples = data.splits["test"][:6][0]
    torch.testing.assert_close(copies[0](samples), model(samples))
