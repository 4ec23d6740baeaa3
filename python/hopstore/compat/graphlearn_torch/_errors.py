"""The errors that upstream's callers expect."""


class ArgumentError(ValueError, AssertionError):
    """A bad argument where upstream has an `assert`."""


def expect(op: str, holds: object, rule: str, got: object) -> None:
    if not holds:
        raise ArgumentError(f"[{op}] Expected {rule}, got {got}.")
