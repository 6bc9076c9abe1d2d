import pytest
import torch

from qnbmf.datamodules import DigitsDataModule
from qnbmf.models import FCNN
from qnbmf.training import silent_trainer


class WithTorchsDropout(FCNN):
    def build(self):
        super().build()
        self.thinning = torch.nn.Dropout(0.5)

    def logits(self, rows):
        return super().logits(self.thinning(rows))


@pytest.mark.parametrize("kind", [FCNN, WithTorchsDropout])
def test_calling_a_network_after_its_fit_gives_the_tested_accuracy(kind):
    model, data, trainer = kind(dropout=0.5), DigitsDataModule(train_size=300), silent_trainer(max_epochs=5)
    trainer.fit(model, data)
    samples, labels = data.splits["test"][:]
    accuracy = (model(samples)["probabilities"].argmax(dim=1) == labels).double().mean()
    assert all(module.training for module in model.modules())  # So a further fit has its dropout.
    assert accuracy == pytest.approx(trainer.test(model, data, verbose=False)[0]["test/accuracy"])
