import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qnbmf import __version__
from qnbmf.cli import main
from qnbmf.datamodules import DigitsDataModule
from qnbmf.models import Model

CHECKPOINT = "runs/version_0/checkpoints/last.ckpt"
FIT = ["fit", "--model=NBMFClassifier", "--model.rank=4", "--data=NumpyDataModule", "--trainer.max_epochs=2"]


def rows_of(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.reader(file))


def fails(arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert isinstance(stop.value.code, str)
    return stop.value.code


@pytest.fixture
def samples():
    """Train on train.npz, and leave the same samples without labels in new.npy."""
    data = np.random.default_rng(0).random((30, 6)).astype(np.float32)
    np.savez("train.npz", data=data, labels=np.where(data[:, 0] > 0.5, "=high", "low"))
    np.save("new.npy", data)
    main([*FIT, "--data.path=train.npz"])
    return torch.from_numpy(data)


def test_predict_needs_only_a_checkpoint_in_a_new_process(samples):
    Path("train.npz").unlink()
    command = [sys.executable, "-m", "qnbmf", "predict", "new.npy", "--ckpt_path", CHECKPOINT, "--out", "out"]
    subprocess.run(command, check=True)
    expected = Model.load_from_checkpoint(CHECKPOINT)(samples)
    codes, predictions = rows_of("out/codes.csv"), rows_of("out/predictions.csv")
    assert codes[0] == ["id", "part_0", "part_1", "part_2", "part_3"]
    np.testing.assert_array_equal(np.array(codes[1:], int), np.column_stack([np.arange(30), expected["codes"]]))
    assert [row[1] for row in predictions[1:]] == [["'=high", "low"][i] for i in expected["probabilities"].argmax(1)]
    assert not Path("runs/version_1").exists()
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == [
        "codes.csv",
        "fit.csv",
        "predictions.csv",
        "report.html",
    ]


def test_predict_overwrites_only_when_asked(samples):
    main(predict := ["predict", "new.npy", "--ckpt_path", CHECKPOINT, "--out", "out"])
    np.save("new.npy", samples[:3])
    assert "--overwrite" in fails(predict)
    assert len(rows_of("out/codes.csv")) == 31
    main([*predict, "--overwrite"])
    assert len(rows_of("out/codes.csv")) == 4


def test_the_annealer_on_the_command_line_is_the_one_that_runs(samples, capsys):
    test = ["test", "--ckpt_path", CHECKPOINT, "--data=NumpyDataModule", "--data.path=train.npz", "--data.test_size=9"]
    for annealer, proven in [("AutoAnnealer", "1.0000"), ("SimulatedAnnealer", "0.0000")]:
        capsys.readouterr()
        main([*test, f"--model.annealer={annealer}"])
        assert dict(line.split() for line in capsys.readouterr().out.splitlines())["test/annealer/proven"] == proven


def test_validate_repeats_the_fits_score_although_the_seed_is_not_given_again(capsys):
    scores = []
    for command in (
        ["fit", "--seed_everything=7", "--trainer.max_epochs=2"],
        ["validate", "--ckpt_path=runs/digits/version_0/checkpoints/last.ckpt"],
    ):
        main([*command, "--config=digits"])
        scores.append([line for line in capsys.readouterr().out.splitlines() if line.startswith("val/cross_entropy")])
    assert scores[0] == scores[1] != []
    tags = EventAccumulator("runs/digits/version_0").Reload().Tags()["images"]
    assert set(tags) == {"parts", "class_weights", "reconstructions", "usage_by_class"}


@pytest.mark.parametrize(
    ("data", "options", "complaint"),
    [
        ([[1, np.nan], [1, 2]], [], "not a number"),
        ([[1, np.inf], [1, 2]], [], "inf"),
        ([[1, -3], [1, 2]], [], "negative"),
        (np.ones((0, 2)), [], "empty"),
        ([[1, 2]], ["--model.rank=0"], "rank must be from 1"),
        ([[1, 2]], ["--model.rnak=3"], "rnak"),
        ([[1, 2]], ["--trainer.max_epocs=3"], "max_epocs"),
        ([[1, 2]], ["--data=MNISTDataModule", "--data.root=nowhere"], "nowhere does not exist"),
        ([[1, 2]], ["--config=nothing.yaml"], "no file nothing.yaml"),
        ([[1, 2]], ["--model=FCNN"], "needs labels"),
    ],
)
def test_bad_input_ends_in_one_message(data, options, complaint):
    np.save("data.npy", np.array(data))
    message = fails(["fit", "--model=NBMF", "--data=NumpyDataModule", "--data.path=data.npy", *options])
    assert complaint in message
    assert len(message.splitlines()) == 1


def test_a_wrong_width_and_a_damaged_checkpoint_end_in_one_message(samples):
    np.save("wide.npy", np.ones((2, 7)))
    assert "(6,)" in fails(["predict", "wide.npy", "--ckpt_path", CHECKPOINT])
    whole = Path(CHECKPOINT).read_bytes()
    Path("cut.ckpt").write_bytes(whole[: len(whole) // 2])
    assert "damaged" in fails(["predict", "new.npy", "--ckpt_path", "cut.ckpt"])
    basis = Model.load_from_checkpoint(CHECKPOINT).basis.detach().numpy().tobytes()
    Path("flipped.ckpt").write_bytes(whole.replace(basis, basis[::-1]))
    assert "damaged" in fails(["predict", "new.npy", "--ckpt_path", "flipped.ckpt"])
    torch.save({"state_dict": {}}, "other.ckpt")
    assert "not written by a qnbmf model" in fails(["predict", "new.npy", "--ckpt_path", "other.ckpt"])


@pytest.mark.parametrize("option", ["--model.annealer.sampler", "--data.data"])
def test_a_config_builds_no_class_but_those_of_its_kind(option):
    spec = "{class_path: logging.FileHandler, init_args: {filename: planted}}"
    options = ["--model=NBMF", "--model.annealer=DimodAnnealer", "--model.annealer.sampler=dimod.ExactSolver"]
    fails(["fit", *options, "--data=ArrayDataModule", "--data.data=[[1, 2]]", f"{option}={spec}"])
    assert not Path("planted").exists()


def test_help_and_version_import_nothing_heavy():
    program = "import sys, qnbmf.cli\ntry: qnbmf.cli.main(['--version'])\nfinally: print('numpy' in sys.modules)"
    answer = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert answer.stdout.split() == ["qnbmf", __version__, "False"]


def test_ctrl_c_in_another_process_leaves_a_checkpoint_that_resumes_to_the_same_basis():
    fit = ["fit", "--model=NBMF", "--model.rank=12", "--data=DigitsDataModule", "--data.train_size=200"]
    command = [sys.executable, "-m", "qnbmf", *fit, "--trainer.max_epochs=-1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | {"OMP_NUM_THREADS": "2"}) as process:
        try:
            while not Path(CHECKPOINT).exists() or torch.load(CHECKPOINT)["global_step"] < 2:
                assert process.poll() is None
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=60)[1].decode()
        finally:
            process.kill()
    assert "Traceback" not in output
    assert CHECKPOINT in output
    fit.append(f"--trainer.max_epochs={torch.load(CHECKPOINT)['global_step'] + 2}")
    main([*fit, "--ckpt_path", CHECKPOINT])
    main(fit)
    resumed, whole = (Model.load_from_checkpoint(CHECKPOINT.replace("_0", version)) for version in ("_1", "_2"))
    assert torch.equal(resumed.basis, whole.basis)


def test_a_resume_keeps_the_checkpoints_optimizer_unless_an_option_changes_it():
    def fit(epochs, *options):
        resume = [f"--ckpt_path=runs/version_{epochs - 2}/checkpoints/last.ckpt"] if epochs > 1 else []
        main(["fit", "--data=PlantedDataModule", f"--trainer.max_epochs={epochs}", *resume, *options])
        checkpoint = torch.load(f"runs/version_{epochs - 1}/checkpoints/last.ckpt")
        return checkpoint["qnbmf"]["optimizer"]["name"], checkpoint["optimizer_states"][0]["param_groups"][0]["lr"]

    assert fit(1, "--model=NBMF", "--model.rank=3", "--model.optimizer.lr=0.03") == ("ClampedRMSprop", 0.03)
    assert fit(2) == ("ClampedRMSprop", 0.03)
    with pytest.warns(UserWarning, match="goes on with"):
        assert fit(3, "--model.optimizer.lr=0.2") == ("ClampedRMSprop", 0.2)
    with pytest.warns(UserWarning, match="goes on with"):
        assert fit(4, "--model.optimizer=qnbmf.optim.CoordinateDescent")[0] == "CoordinateDescent"


def test_a_config_names_a_penalty_and_the_other_options_of_the_objective():
    options = ["--model=NBMF", "--model.rank=3", "--model.signed=true", "--model.offset=true", "--model.prior=0.4"]
    sizes = []
    for run, weight in enumerate([0, 300]):
        penalty = ["--model.penalty=qnbmf.core.L1Penalty", f"--model.penalty.weight={weight}"]
        main(["fit", *options, *penalty, "--data=PlantedDataModule", "--trainer.max_epochs=2"])
        sizes.append(torch.load(f"runs/version_{run}/checkpoints/last.ckpt")["state_dict"]["basis"].abs().sum())
    assert sizes[1] < 0.5 * sizes[0]
    with pytest.raises(SystemExit):
        main(["fit", *options, "--model.penalty=os.system", "--data=PlantedDataModule"])


class Reordered(DigitsDataModule):
    """Its unions are in the order that Python's cache of types gives ours, once it has seen one like these."""

    def __init__(self, train_size: float | int = 50, val_size: float | int = 10):
        super().__init__(train_size=train_size, val_size=val_size)


def test_a_count_stays_a_count_in_a_saved_config_however_python_orders_a_union():
    sizes = ["--data.train_size=97", "--data.val_size=0.25"]
    main(["fit", "--model=FCNN", f"--data={__name__}.Reordered", *sizes, "--trainer.max_epochs=1"])
    main(["fit", "--config=runs/version_0/config.yaml"])
    assert "train_size: 97\n    val_size: 0.25\n" in Path("runs/version_1/config.yaml").read_text("utf-8")
    assert torch.load("runs/version_1/checkpoints/last.ckpt")["global_step"] == 4  # Batches of 32.
