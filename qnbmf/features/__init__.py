"""Features: torch modules that turn scaled samples into the rows that are factorized."""

from qnbmf.features.base import Cells, Encoded, Features, Steps
from qnbmf.features.blur import Blur
from qnbmf.features.columns import Columns
from qnbmf.features.embedding import Embedding
from qnbmf.features.patches import Patches
from qnbmf.features.profiles import Profiles
from qnbmf.features.tokens import Tokens

__all__ = ["Blur", "Cells", "Columns", "Embedding", "Encoded", "Features", "Patches", "Profiles", "Steps", "Tokens"]
