"""What the exceptions of D-Wave's SDK mean."""

from qnbmf.spending import Failure, diagnose_status

_OFFLINE = "The solver is offline, or not open to this account. `dwave solvers --list` shows those that are."


def diagnose(error: Exception) -> Failure:
    """Say what an exception of D-Wave's SDK means."""
    kinds, status = {kind.__name__ for kind in type(error).__mro__}, getattr(error, "error_code", None)
    if kinds & {"FailoverCondition", "RetryCondition"} and isinstance(error.__cause__, Exception):
        return diagnose(error.__cause__)
    if "ResourceAuthenticationError" in kinds or "token not defined" in str(error):
        cause = "D-Wave needs a valid API token. Set DWAVE_API_TOKEN, or run `dwave config create`."
        return Failure(cause, refused=True)
    if "SolverNotFoundError" in kinds:
        return Failure(_OFFLINE)
    if "SolverOfflineError" in kinds:
        return Failure(_OFFLINE, lost=True)
    if kinds & {"SolverFailureError", "CanceledFutureError"}:
        return Failure("The job failed at D-Wave, or was cancelled. A rerun sends it again.", lost=True)
    if kinds & {"Timeout", "RequestTimeout", "PollingTimeout", "TimeoutError"}:
        return Failure("The call to D-Wave timed out. It was not sent again, since it may still run.")
    if kinds & {"ConnectionError", "ChunkedEncodingError", "ContentDecodingError", "InvalidAPIResponseError"}:
        return Failure("The connection to D-Wave was dropped, or could not be made.", transient=True)
    return diagnose_status("D-Wave", status) or Failure("The sampler failed.")
