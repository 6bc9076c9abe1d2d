"""Real IBM devices, through qiskit-ibm-runtime."""

from qnbmf.quantum.ibm.device import IBMDevice
from qnbmf.quantum.ibm.runtime import connection

__all__ = ["IBMDevice", "connection"]
