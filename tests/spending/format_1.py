"""The purchases in answers-v1.sqlite, which qnbmf 0.1 wrote by making them. Each returns what it got, as plain data."""

import numpy as np
from dwave.system.testing import MockDWaveSampler

from qnbmf.annealers import AmplifyAnnealer, DimodAnnealer, DWaveAnnealer
from qnbmf.quantum import METHODS, IBMDevice
from qnbmf.qubo import QuboBatch
from tests.annealers.loopback import LocalClient

GRAM = [[4, 2, 1], [2, 5, 2], [1, 2, 6]]
BATCH = QuboBatch(GRAM, [[4, 2, 1], [3, 7, 8], [4, 2, 1]], start=[[0, 1, 0], [1, 1, 1], [0, 0, 0]], seed=5)


def mock():
    return MockDWaveSampler(topology_type="pegasus", topology_shape=[3], parameter_warnings=False)


def answered(annealer):
    solution = annealer(BATCH)
    return [solution.codes.tolist(), solution.means]


def shots(**settings):
    circuit = METHODS["destructive_interference"].circuit(2, 1)
    return IBMDevice(device="ibm_loopback", shots=16, **settings).execute(circuit, np.eye(3)[1:] + 0.5, 7).tolist()


PURCHASES = {
    "forward": lambda **settings: answered(DWaveAnnealer(mock(), reads=3, anneal_microseconds=5.0, **settings)),
    "reverse": lambda **settings: answered(DWaveAnnealer(mock(), reverse="previous", seed=2, **settings)),
    "dimod": lambda **settings: answered(DimodAnnealer("dimod.RandomSampler", 1, paid=True, **settings)),
    "Amplify": lambda **settings: answered(AmplifyAnnealer(LocalClient(), **settings)),
    "IBM": shots,
}
