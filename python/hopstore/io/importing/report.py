"""Where an import tells what it does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from hopstore.io.sheets.sheet import Sheet

Warn = Callable[[str], None]


@dataclass
class Report:
    """`lines` are the closing summary."""

    progress: Callable[[str], None] = lambda _: None
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def account(self, sheet: Sheet, roles: Mapping[str, Sequence[int]]) -> None:
        """Say what each column of a sheet that has been read was taken for."""
        columns = sheet.columns
        used = {position for positions in roles.values() for position in positions}
        roles = {**roles, "not used": [i for i in range(columns.width) if i not in used]}
        self.lines.append(f"{columns.path}: {sheet.summary()}")
        self.lines += [f"  {role}: {columns.labels(each)}" for role, each in roles.items() if each]
        self.warnings += sheet.warnings()
