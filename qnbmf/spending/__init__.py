"""What protects paid work on any service: an estimate, a budget, a cache, a record, and errors free of tokens."""

from qnbmf.errors import DryRun
from qnbmf.spending.buyer import Buyer, Jobs
from qnbmf.spending.cache import AnswerCache, NoCache, fingerprint
from qnbmf.spending.calls import Call, Reads, Setup
from qnbmf.spending.failures import Failure, JobLost, ServiceError, diagnose_status, refuse_tokens, retrying, scrub
from qnbmf.spending.meter import BudgetExceeded, Charge, Cost, Meter, forget_spending
from qnbmf.spending.recorder import Recorder

__all__ = [
    "AnswerCache",
    "BudgetExceeded",
    "Buyer",
    "Call",
    "Charge",
    "Cost",
    "DryRun",
    "Failure",
    "JobLost",
    "Jobs",
    "Meter",
    "NoCache",
    "Reads",
    "Recorder",
    "ServiceError",
    "Setup",
    "diagnose_status",
    "fingerprint",
    "forget_spending",
    "refuse_tokens",
    "retrying",
    "scrub",
]
