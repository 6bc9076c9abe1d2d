import pytest
import torch

from qnbmf import models
from qnbmf.annealers import AutoAnnealer, ExactSolver, SimulatedAnnealer
from qnbmf.callbacks import PartPictures, PredictionWriter, ReconstructionPictures, UsagePictures
from qnbmf.datamodules import DigitsDataModule
from qnbmf.qubo import QuboBatch
from qnbmf.testing import Conformance
from qnbmf.training import Trainer
from tests.models.examples import SMALL_MODELS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def on_gpu(batch):
    terms = batch.gram, batch.correlation, batch.offset
    return QuboBatch(*(torch.from_numpy(term).cuda() for term in terms), batch.start, batch.seed)


class TestOnTheGpu(Conformance):
    @pytest.fixture(params=[AutoAnnealer(), ExactSolver(), SimulatedAnnealer()], ids=repr)
    def annealer(self, request):
        return lambda batch: request.param(on_gpu(batch))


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
    loaded = models.Model.load_from_checkpoint(path)
    for key, values in loaded(data.splits["predict"][:][0]).items():
        assert torch.isclose(values.float(), outputs[key].float(), atol=1e-2).float().mean() > 0.98
