"""What annealers on a paid service share: calls in flight, retries, the budget, the cache and the record."""

from qnbmf.annealers.service.answers import Order
from qnbmf.annealers.service.base import ServiceAnnealer

__all__ = ["Order", "ServiceAnnealer"]
