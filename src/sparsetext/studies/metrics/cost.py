"""A decoder's own time for a token. It differs from run to run, so it is no score and decides nothing."""

from collections.abc import Sequence
from statistics import median

from sparsetext.studies.result import DecoderTime, MetricInfo

COST = {
    "microseconds": MetricInfo(
        label="µs/token",
        format=",.0f",
        reading="The decoder's own median time, without the model's.",
        better=-1,
        group="cost",
    ),
    "batch": MetricInfo(
        label="batch",
        format=",.0f",
        reading="How many samples shared a step. Times compare only at a like batch.",
        group="cost",
    ),
}


def sample_time(steps: Sequence[tuple[float, int]]) -> tuple[float, float] | None:
    """From each step's seconds and batch size. Kernels compile in the first, and a median ignores a later pause."""
    return _medians([(1e6 * seconds / batch, batch) for seconds, batch in steps[1:]])


def setting_time(sample_times: Sequence[Sequence[float]]) -> DecoderTime | None:
    medians = _medians(sample_times)
    return medians and DecoderTime(microseconds=medians[0], batch=medians[1])


def _medians(times: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    if not times:
        return None
    microseconds, batches = zip(*times, strict=True)
    return median(microseconds), median(batches)
