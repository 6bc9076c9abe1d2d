"""The paid work of a whole comparison."""

import contextlib
import dataclasses
from collections import defaultdict
from typing import Any

from qnbmf.errors import DryRun, InputError
from qnbmf.integration.paid import Estimate
from qnbmf.models import Model
from qnbmf.spending import Cost, Meter
from qnbmf.training import Trainer
from qnbmf.workflows.comparison import instantiation
from qnbmf.workflows.comparison.plan import Run


class Bill:
    """Adds up what a command will ask of each paid service.

    Meters of one service share one total within a process, so all that is added here must be bought in this process.
    """

    def __init__(self) -> None:
        self._meters: defaultdict[str, list[Meter]] = defaultdict(list)
        self._costs: defaultdict[str, defaultdict[str, Cost]] = defaultdict(lambda: defaultdict(Cost))

    def add(self, name: str, meter: Meter, cost: Cost) -> None:
        """Count `cost` on the line `name`."""
        self._costs[meter.service][name] += cost
        self._meters[meter.service].append(meter)

    def announce(self) -> bool:
        """Print the estimate for each service, and return whether any meter asks for a dry run."""
        for service, meters in self._meters.items():
            tightest = dataclasses.replace(min(meters, key=lambda meter: meter.budget), dry_run=False)
            tightest.announce(self._costs[service], ", for the whole command")
        return any(meter.dry_run for meters in self._meters.values() for meter in meters)


class _Count(Estimate):
    """Ends a fit at its estimate, which goes to `stages` and not to the screen."""

    def __init__(self) -> None:
        self.stages: dict[str, Cost] = {}

    def on_train_start(self, trainer: Any, model: Any) -> None:
        model.meter.announce = lambda stages, *_, **__: self.stages.update(stages)
        super().on_train_start(trainer, model)
        raise DryRun


def cost_of(run: Run, model: Model) -> Cost:
    """Return the paid work of the fit and the tests of `run`."""
    settings, (data, _), count = instantiation.trainer_settings(run), instantiation.data_of(run), _Count()
    if (epochs := settings["max_epochs"]) < 0:
        raise InputError("Paid work is counted before it starts. Give trainer.max_epochs a limit.")
    settings.update(callbacks=[count], logger=False, enable_checkpointing=False, enable_progress_bar=False)
    with contextlib.suppress(DryRun):
        Trainer(**settings).fit(model, datamodule=data)
    batches = data.test_dataloader() if len(data.splits["test"]) else ()
    tests = (model.cost(len(batch[0]), "evaluation") * (1 + epochs * run.test_every_epoch) for batch in batches)
    return sum([*count.stages.values(), *tests], Cost())
