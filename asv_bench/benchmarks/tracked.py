"""The points that the suite's table marks with a rival: a training loop's steps, a language model's head, sampling."""

import sys
from pathlib import Path

from ._common import Call, OneCall

# The suite and the reference come from this checkout, so that every commit is given the same work.
_ROOT = Path(__file__).parents[2]
sys.path[:0] = [str(_ROOT / "reports"), str(_ROOT / "reference")]

from softmaxkit_reports._operations._table import OPERATIONS, tracked_points  # noqa: E402
from softmaxkit_reports._profile._contenders import library_call  # noqa: E402

_POINTS = {str(point): point for point in tracked_points()}


class Tracked(OneCall):
    params = (tuple(_POINTS),)
    param_names = ("point",)
    other_sources = (_ROOT / "reports" / "softmaxkit_reports" / "_operations" / "_workloads.py",)

    def prepare(self, name: str) -> Call:
        point = _POINTS[name]
        try:
            call = library_call(point, OPERATIONS[point.op].inputs(point))
            call()
        except (AttributeError, ImportError, TypeError, ValueError) as error:  # an older commit, or no torch
            raise NotImplementedError("asv skips a benchmark that raises this") from error
        return call

    def setup_cache(self) -> None:
        self.compile()
