"""The `softmaxkit` command: its arguments and its exit status."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any, NoReturn

import softmaxkit

from .._errors import UsageError
from .._operations._table import DTYPES, OPERATIONS
from .._results._records import Effort
from .._verify._run import LEVELS
from . import _commands

_INTERRUPTED = 130
_PIPE_CLOSED = 141
_MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 for success, 1 for a failed check or a regression, and 2 for a wrong call or unreadable input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        options = _parser().parse_args(argv)
        return 0 if options.run(options) else 1
    except UsageError as error:
        print(f"softmaxkit: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2
    except BrokenExecutor:
        print("softmaxkit: error: the timing process died: a contender crashed, or memory ran out", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("softmaxkit: interrupted", file=sys.stderr)
        return _INTERRUPTED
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
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        subparser.set_defaults(run=getattr(_commands, name))
        return subparser

    report = command("report", "verify, profile and train, and write one page with the results")
    report.add_argument("--data", type=Path, metavar="FILE.npz", help="train on its X and y (default: digits)")
    report.add_argument("--out", type=Path, default=Path("build/report"), metavar="DIR", help="default: %(default)s")
    report.add_argument("--candidate", metavar="module:function", help="also verify and time your own function")
    report.add_argument("--op", choices=OPERATIONS, metavar="OP", action="append", default=[], help="what it computes")
    report.add_argument("--level", choices=LEVELS, default="usual", help="for the candidate (default: %(default)s)")
    _add_effort(report, full="the whole sweep, and headline.svg as well")

    verify = command("verify", "check the kernels, or your own function, against the exact result")
    _add_selection(verify)
    verify.add_argument("--level", choices=LEVELS, default="strict", help="default: %(default)s")
    _add_effort(verify)

    profile = command("profile", "time the kernels, or your own function, beside the peers and the hardware's limit")
    _add_selection(profile)
    profile.add_argument("--shape", type=_shape, metavar="NxK|NxDxK", help="your own sizes", **_MANY)
    profile.add_argument("--threads", type=_counts, default=[], metavar="1,2", help="default: all the cores")
    profile.add_argument("--batch", type=_counts, default=[], metavar="1,32", help="for sgd_epoch (default: 32)")
    variants = sorted({variant or "plain" for operation in OPERATIONS.values() for variant in operation.variants})
    profile.add_argument("--variant", choices=variants, help="kinds of input", **_MANY)
    _add_effort(profile, full="the whole sweep: about 8 minutes on two cores")

    compare = command("compare", "look for a slowdown or a loss of accuracy between two results files")
    compare.add_argument("old", type=Path, metavar="OLD.json")
    compare.add_argument("new", type=Path, metavar="NEW.json")
    return parser


def _add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=("cpu", "cuda"), default="cpu", help="default: %(default)s")
    parser.add_argument("--op", choices=OPERATIONS, metavar="OP", help="any of: %(choices)s", **_MANY)
    parser.add_argument(
        "--dtype", choices=(*DTYPES, "float16", "bfloat16"), metavar="T", help="float32 or float64", **_MANY
    )
    parser.add_argument("--candidate", metavar="module:function", help="your own function; needs one --op")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results")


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


def _counts(text: str) -> list[int]:
    if counts := _positive_numbers(text.split(",")):
        return list(dict.fromkeys(counts))
    raise argparse.ArgumentTypeError(f"expected positive whole numbers, such as 1,2; got {text!r}")


def _positive_numbers(words: list[str]) -> list[int]:
    return [int(word) for word in words] if all(word.strip().isdecimal() and int(word) for word in words) else []
