"""The `hopstore` command. Commands import what is heavy when they run, so --help stays quick."""

import contextlib
import io
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

import hopstore
from hopstore.cli import bench, doctor, import_, info, predict, train, verify

_BAD_INPUT = (
    ValueError,
    IndexError,
    KeyError,
    TypeError,
    OSError,
    MemoryError,
    NotImplementedError,
    ImportError,
    hopstore.GpuError,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("import")(import_.import_)
app.command()(info.info)
app.command()(verify.verify)
app.command()(train.train)
app.command()(predict.predict)
app.command()(bench.bench)
app.command()(doctor.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hopstore {hopstore.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """The data layer for training graph neural networks."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. Returns its status: 2 for bad input, 1 for a lost rank, 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Class and column names are the user's, and the terminal's encoding may lack them.
        sys.stdout.reconfigure(errors="backslashreplace")
    args = list(sys.argv[1:] if argv is None else argv)
    if args[:1] == ["import"]:
        args = import_.with_repeated_flags(args)
    try:
        # The ranks meet before their arguments are parsed, since those may be bad too.
        comm = hopstore.init() if args[:1] == ["train"] and args[1:] != ["--help"] else None
        if comm is not None and comm.size > 1:
            with comm:
                return _run_on_ranks(comm, args)
        typer.main.get_command(app).main(args, prog_name="hopstore", obj=comm)
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            raise
        return stop.code or 0
    except KeyboardInterrupt:
        return 130
    except _BAD_INPUT as error:
        print(f"error: {_message(error)}", file=sys.stderr)
        return 2
    except hopstore.CommError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _run_on_ranks(comm: hopstore.Communicator, args: list[str]) -> int:
    """Fail on all ranks if one does. Only rank 0 prints, for as long as it can hear the others."""
    try:
        with comm.together(args[0]), _silence(comm.rank > 0), _as_value_error():
            command = typer.main.get_command(app)
            if stop := command.main(args, prog_name="hopstore", obj=comm, standalone_mode=False):
                raise SystemExit(stop)
    except (ValueError, RuntimeError) as error:
        is_shared = isinstance(error, ValueError | hopstore.CommError)
        if not comm.is_open and not is_shared:
            comm.barrier()  # It names the rank that was lost, where torch has only an address.
        if not comm.is_open or not is_shared:
            raise
        if comm.rank == 0:
            print(f"error: {error}", file=sys.stderr, flush=True)
        with contextlib.suppress(hopstore.CommError):
            comm.barrier()  # A launcher kills all ranks once one has failed.
        return 2 if isinstance(error, ValueError) else 1
    return 0


@contextlib.contextmanager
def _silence(wanted: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if wanted:
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        yield


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    """Give all bad input one type, which other ranks can be handed."""
    try:
        yield
    except _BAD_INPUT as error:
        raise ValueError(_message(error)) from error
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer has no public base for usage errors.
            raise
        raise ValueError(error.format_message()) from error


def _message(error: Exception) -> str:
    if isinstance(error, KeyError) and error.args:
        return str(error.args[0])  # str() of a KeyError wraps the message in quotes.
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return str(error) or "Out of memory."
    return str(error) or type(error).__name__
