"""Where the time of a model goes, step by step."""

from collections.abc import Mapping

from tercel.base.files import FilePath
from tercel.harness.data.sizes import Shapes
from tercel.harness.job import Job
from tercel.harness.profiling import PROFILING, measure, with_stock
from tercel.reports.profile.rows import Profile
from tercel.tflite.model import Model


def profile(
    model: Model | FilePath,
    *,
    threads: int = 1,
    runs: int | None = None,
    warm_up: int = 3,
    input_file: FilePath | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Profile:
    """Times `runs` invokes, or as many as take about a second, after `warm_up` that do not count."""
    job = Job(model, input_file, shapes, signature, options, threads)
    feeds = job.feeds()
    return with_stock(measure(job.delegated(PROFILING), feeds, runs, warm_up), job, feeds)
