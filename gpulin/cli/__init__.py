"""The command line. A command's module is imported only to run it, so that --help is quick."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from gpulin.cli.arguments import parse

INTERRUPTED, BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = parse(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
            status = import_module(f"gpulin.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
        return int(status)
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain of the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except KeyboardInterrupt:
        _tell("interrupted")
        return INTERRUPTED
    except OSError as error:
        _tell(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except MemoryError as error:
        _tell(f"error: out of memory. {error}")
    except (ValueError, ImportError, RuntimeError) as error:
        for fault in getattr(error, "faults", [error]):
            _tell(f"error: {fault}")
    return 1


def _tell(message: str) -> None:
    print("gpulin:", *message.splitlines(), file=sys.stderr)
