"""The commands and their options. Help needs nothing but the standard library."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from gpulin import __version__

LOSS = (
    "softmax (the default), hinge, perceptron, ova_logistic, ova_hinge, ova_squared_hinge or "
    "ova_perceptron"
)
DATA = "a CSV, TSV, Parquet, JSON Lines, .npz or svmlight file"


def _loss(name: str) -> str:
    from gpulin.losses import LOSSES

    if name not in LOSSES:
        raise argparse.ArgumentTypeError(
            f"invalid choice: {name!r} (choose from {', '.join(LOSSES)})"
        )
    return name


def _C(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a number, inf or auto, not {text!r}") from None


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"give a whole number from 1, not {text!r}")
    return int(text)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpulin: error: {message} (see {self.prog} --help)\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(
        prog="gpulin",
        description="Multiclass linear classifiers, on a GPU if there is one.",
        epilog="Try: gpulin train --sample digits",
    )
    parser.add_argument("--version", action="version", version=f"gpulin {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands")

    def command(name: str, purpose: str) -> Any:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    _train(command("train", "fit a model to a file"))
    _predict(command("predict", "give a label for each row of a file"))
    add = command("info", "describe a model, or the backend and the versions in use").add_argument
    add("model", nargs="?", type=Path, metavar="MODEL", help="from train -o, or Trainer.save")
    add("--top", type=_count, default=5, metavar="N", help="features for each class (default: 5)")
    _backend(command("check", "compare every kernel with float64 on this card").add_argument)
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        parser.print_help()
        parser.exit(2)
    return arguments


def _train(parser: Parser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("data", nargs="?", type=Path, metavar="DATA", help=DATA)
    add(
        "--sample", choices=("digits", "iris"), help="built-in data; every fifth row is for testing"
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="MODEL", help="save the model here")
    add("--test", type=Path, metavar="DATA", help="report on this file, class by class")
    add("-v", "--verbose", action="store_const", const=1, help="print every iteration")

    add = parser.add_argument_group("the model").add_argument
    add("--loss", type=_loss, metavar="LOSS", help=LOSS)
    add("-C", type=_C, metavar="VALUE", help="the weight of the loss, inf or auto (default: 1)")
    add("--l1-ratio", type=float, metavar="RATIO", help="the L1 share of the penalty (default: 0)")
    add(
        "--no-intercept", dest="fit_intercept", action="store_const", const=False, help="fix b at 0"
    )
    add(
        "--cost", type=Path, metavar="FILE", help="costs: a row a true class, a column a prediction"
    )
    add("--class-weight", action="append", metavar="LABEL=W", help="repeat it, or give 'balanced'")

    add = parser.add_argument_group("choosing C").add_argument
    add("--sweep", nargs="*", type=float, metavar="C", help="keep the best (default: as -C auto)")
    add("--cv", type=int, metavar="FOLDS", help="cross-validate (default for a sweep: 5)")
    add("--validation", type=Path, metavar="DATA", help="score a sweep on this file, not on folds")
    add("--scoring", metavar="NAME", help="a scikit-learn scorer, such as accuracy or roc_auc")
    add("--groups", metavar="COLUMN", help="keep rows that have the same value in one fold")

    add = parser.add_argument_group("the solver").add_argument
    _backend(add)
    add("--tol", type=float, help="how far the objective may end above its minimum, as a fraction")
    add("--solver", choices=("auto", "gd", "sgd"), help="auto, the default, needs no step size")
    add("--max-iter", type=int, metavar="N", help="the most steps; for sgd and perceptrons, passes")
    add("--learning-rate", type=float, metavar="STEP", help="for gd and sgd")
    add("--batch-size", type=int, metavar="N", help="for sgd and the perceptrons")
    add(
        "--average",
        action=argparse.BooleanOptionalAction,
        help="average the steps (default: only a perceptron's, unless it separates the data)",
    )
    add("--seed", dest="random_state", type=int, metavar="N", help="seeds the folds and row order")
    add("--checkpoint", metavar="FILE", help="keep progress here, and resume from it")
    add("--memory-limit", type=float, metavar="BYTES", help="stream data that would need more")

    add = _reading(
        parser, "the labels (default: a column named label, target or class, or the last)"
    )
    add("--weights", metavar="COLUMN", help="a weight for each row")
    repeatable = {"action": "append", "default": [], "metavar": "COLUMN"}
    add("--feature", **repeatable, help="use it though it looks like an id; repeatable")
    add("--categorical", **repeatable, help="one-hot encode it though it has numbers; repeatable")
    add("--drop-unlabelled", action="store_true", help="leave out rows whose label is missing")
    add("--verbatim", action="store_true", help="take each label as typed, even NA, or 1 and 1.0")


def _predict(parser: Parser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from train -o, or Trainer.save")
    add("data", type=Path, metavar="DATA", help=DATA)
    add("-o", "--output", type=Path, metavar="OUT.csv", help="write CSV with a header, not lines")
    add(
        "--keep", action="extend", nargs="+", default=[], metavar="COLUMN", help="copy it, as an id"
    )
    add("--proba", action="store_true", help="add probabilities")
    add("--top-k", type=int, metavar="K", help="the K best labels, best first")
    add("--verbatim", action="store_true", help="do not guard text that looks like a formula")
    _backend(add)
    _reading(parser, "true labels: report the accuracy on standard error")


def _backend(add: Any) -> None:
    add("--backend", choices=("auto", "cuda", "numpy"), default="auto", help="(default: auto)")


def _reading(parser: Parser, target: str) -> Any:
    add = parser.add_argument_group("reading files").add_argument
    add("--target", metavar="COLUMN", help=f"{target}; without a header, its number from 1")
    add("--ignore", action="append", default=[], metavar="COLUMN", help="leave it out; repeatable")
    add("--candidates", metavar="COLUMN", help="rows that have the same value are one choice")
    add("--missing", action="append", default=[], metavar="WORD", help="as NA is; repeatable")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a table has one")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="one character, or 'tab'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, . or ,")
    add("--encoding", choices=("utf-8", "utf-16", "latin-1"), help="of a table")
    add("--first-index", type=int, choices=(0, 1), help="of an svmlight file's features")
    return add


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError("give one character, or 'tab'")
    return text
