"""Runs a Python program with the drop-ins in place of the libraries that it imports."""

import os
import sys
from typing import NoReturn

from hopstore.compat import _setup_calls, install

_USAGE = """usage: python -m hopstore.compat SCRIPT [ARGUMENT ...]
       python -m hopstore.compat -m MODULE [ARGUMENT ...]

Runs a program, and the Python processes that it starts, with hopstore's pylibwholegraph,
cugraph_pyg, graphlearn_torch and dislib tensors. Where rmm or cuGraph is absent, the calls that set
it up do nothing."""


def _interpreter_options() -> list[str]:
    """Return what came before `-m`, which may be joined to its value and to other options."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if not options[-1].startswith("-"):
        options.pop()
    joined = options.pop().partition("m")[0]
    return options if joined == "-" else [*options, joined]


def main() -> NoReturn:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        sys.exit(0)
    program = arguments[1:] if arguments[:1] == ["-m"] else arguments
    if not program or program[0].startswith("-"):
        print(_USAGE, file=sys.stderr)
        sys.exit(2)
    if sys.flags.ignore_environment or sys.flags.no_site:
        print("[compat] Expected Python to run without -E, -I and -S.", file=sys.stderr)
        sys.exit(2)
    install()
    _setup_calls.request()
    # The program gets an interpreter of its own, which finds the drop-ins as its children do.
    os.execv(sys.executable, [sys.executable, *_interpreter_options(), *arguments])


if __name__ == "__main__":
    main()
