"""Writing files and results so that none is ever half written, and none of the user's is lost."""

from qnbmf.output.files import replacing
from qnbmf.output.folder import ResultFolder

__all__ = ["ResultFolder", "replacing"]
