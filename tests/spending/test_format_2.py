import json
import shutil
from pathlib import Path

import pytest

from qnbmf.annealers import DWaveAnnealer
from qnbmf.annealers.leap import connection
from tests.spending.format_1 import BATCH, answered, mock
from tests.spending.format_2 import PURCHASES

STORED = Path(__file__).with_name("format_2_cache")
ANSWERS = json.loads((STORED / "answers.json").read_text("utf-8"))


@pytest.fixture(autouse=True)
def stored_cache(clean_surroundings, monkeypatch):
    shutil.copytree(STORED, "kept")
    monkeypatch.setattr("qnbmf.quantum.ibm.runtime.connection", lambda device: pytest.fail("It asked the service."))


@pytest.mark.parametrize("name", PURCHASES)
def test_a_cache_of_version_0_2_still_answers(name):
    assert PURCHASES[name](cache="kept", budget=0, record=False) == ANSWERS[name]


def test_it_answers_a_run_that_has_gained_a_label():
    annealer = DWaveAnnealer(mock(), reverse="previous", seed=2, parameters={"label": "new"}, cache="kept", budget=0)
    assert answered(annealer) == ANSWERS["reverse"]


def test_a_solver_on_leap_is_looked_for_as_version_0_2_knew_it(leap):
    """Such keys hold the server's port, so no stored file can show this."""
    qpu = leap.sampler()
    sampler = (
        ["dwave.system.samplers.dwave_sampler.DWaveSampler"],
        ["pegasus_144q_mock;graph_id=pegasus_144"],
        [leap.url],
    )
    assert connection.former_identity(qpu) == sampler
    assert DWaveAnnealer(qpu).former_identity(BATCH)[:3] == (sampler, (None, 128, 704), 2.0)
