"""This process's histograms, for /metrics."""

from prometheus_client import Histogram

_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)

FIRST_OUTPUT_SECONDS = Histogram(
    "gql_model_first_output_seconds",
    "From a request to a model until its first output.",
    ["provider"],
    buckets=_BUCKETS,
    registry=None,
)
RUN_SECONDS = Histogram(
    "gql_run_duration_seconds",
    "From a run's first start until it completed or failed in this process.",
    ["status"],
    buckets=_BUCKETS,
    registry=None,
)
