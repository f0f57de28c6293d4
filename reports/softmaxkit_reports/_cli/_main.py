"""The `softmaxkit` command: its arguments and its exit status."""

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import softmaxkit
from softmaxkit.cpu.runtime._notice import compile_notice

from .._arrays import DTYPES, HALVES
from .._errors import Interrupted, UsageError, WorkerDied
from .._operations._table import OPERATIONS
from .._operations._workloads import VARIANTS
from .._profile._peers import PEERS
from .._results._records import Effort
from .._verify._run import LEVELS
from . import _commands, _compare

_SIGNALLED = 128
_PIPE_CLOSED = 141
_MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 for success, 1 for a failed check or a regression, and 2 for a wrong call or unreadable input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        options = _parser().parse_args(argv)
        with compile_notice():
            return 0 if options.run(options) else 1
    except UsageError as error:
        print(f"softmaxkit: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2
    except WorkerDied as error:
        print(f"softmaxkit: error: a function crashed, or memory ran out: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as error:
        print("softmaxkit: interrupted", file=sys.stderr)
        return _SIGNALLED + (error.signal if isinstance(error, Interrupted) else signal.SIGINT)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="softmaxkit", description="Verify, profile and compare softmax kernels.")
    parser.add_argument("--version", action="version", version=f"softmaxkit {softmaxkit.__version__}")
    # What a command has no option for.
    parser.set_defaults(backend="cpu", candidate=[], only=[], variant=[])
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(run: Callable[..., bool], purpose: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(run.__name__, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        subparser.set_defaults(run=run)
        return subparser

    report = command(_commands.report, "verify and time the kernels, or your own function, and write one page")
    _add_operations(report)
    _add_candidates(report, level="usual")
    _add_points(report, threads="all the cores")
    report.add_argument("--data", type=Path, metavar="FILE.npz", help="train on its X and y (default: digits)")
    report.add_argument("--out", type=Path, default=Path("build/report"), metavar="DIR", help="default: %(default)s")
    report.add_argument("--only", choices=OPERATIONS, metavar="OP", help="run these, and keep DIR's others", **_MANY)
    _add_peers(report)
    _add_effort(report, full="the whole sweep, and headline.svg as well")

    verify = command(_commands.verify, "check the kernels, or your own function, against the exact result")
    _add_selection(verify, level="strict")
    _add_effort(verify)

    profile = command(_commands.profile, "time the kernels, or your function, beside other libraries and the hardware")
    _add_selection(profile, level="usual")
    profile.add_argument("--out", type=Path, metavar="DIR", help="write the report's page there, verifying candidates")
    _add_points(profile, threads="all the cores")
    profile.add_argument("--minutes", type=_minutes, help="on a GPU, stop by then (default: 5 for its usual sweep)")
    _add_peers(profile)
    _add_effort(profile, full="the whole sweep")

    compare = command(_compare.compare, "look for a regression between two git revisions, or two results files")
    for name in ("old", "new"):
        compare.add_argument(name, metavar=name.upper(), help="a results file, or else a git revision")
    _add_operations(compare)
    _add_points(compare, threads="one, and all the cores")
    _add_effort(compare, full="the whole sweep")
    return parser


def _add_selection(parser: argparse.ArgumentParser, level: str) -> None:
    parser.add_argument("--backend", choices=("cpu", "cuda"), default="cpu", help="default: %(default)s")
    _add_operations(parser)
    _add_candidates(parser, level)
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results")


def _add_operations(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--op", choices=OPERATIONS, metavar="OP", help="any of: %(choices)s", **_MANY)
    parser.add_argument("--dtype", choices=DTYPES + HALVES, metavar="T", help="any of: %(choices)s", **_MANY)


def _add_points(parser: argparse.ArgumentParser, threads: str) -> None:
    parser.add_argument("--shape", type=_shape, metavar="NxK|NxDxK", help="your own sizes", **_MANY)
    parser.add_argument("--threads", type=_counts, default=[], metavar="1,2", help=f"default: {threads}")
    parser.add_argument("--batch", type=_counts, default=[], metavar="1,32", help="for sgd_epoch (default: 32)")
    parser.add_argument("--variant", choices=["plain", *VARIANTS], metavar="V", help="any of: %(choices)s", **_MANY)


def _add_candidates(parser: argparse.ArgumentParser, level: str) -> None:
    parser.add_argument("--candidate", metavar="module:function", help="your own functions; needs one --op", **_MANY)
    parser.add_argument("--ndim", type=int, choices=[2], help="give the candidates 2-D input only")
    parser.add_argument("--level", choices=LEVELS, default=level, help="of verification (default: %(default)s)")


def _add_peers(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--peers", choices=PEERS, metavar="NAME", help="only these other libraries: %(choices)s", **_MANY
    )
    group.add_argument("--no-peers", action="store_true", help="time no other library")


def _add_effort(parser: argparse.ArgumentParser, full: str = "") -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--quick", dest="effort", action="store_const", const=Effort.QUICK, help="fewer, smaller cases")
    if full:
        group.add_argument("--full", dest="effort", action="store_const", const=Effort.FULL, help=full)
    parser.set_defaults(effort=Effort.USUAL)


def _shape(text: str) -> tuple[int, ...]:
    shape = _positive_numbers(re.split("[xX×]", text.replace(",", "").replace("_", "")))
    if len(shape) not in (2, 3):
        raise argparse.ArgumentTypeError(f"expected NxK or NxDxK with positive sizes, such as 1024x1000; got {text!r}")
    return tuple(shape)


def _minutes(text: str) -> float:
    if re.fullmatch(r"\d*\.?\d+", text) and float(text):
        return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number, got {text!r}")


def _counts(text: str) -> list[int]:
    if counts := _positive_numbers(text.split(",")):
        return list(dict.fromkeys(counts))
    raise argparse.ArgumentTypeError(f"expected positive whole numbers, such as 1,2; got {text!r}")


def _positive_numbers(words: list[str]) -> list[int]:
    return [int(word) for word in words] if all(word.strip().isdecimal() and int(word) for word in words) else []
