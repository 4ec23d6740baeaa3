"""`hopstore verify`: whether a dataset or a checkpoint is as it was written."""

from pathlib import Path
from typing import Annotated

import typer


def verify(
    dataset: Annotated[
        Path, typer.Argument(metavar="DATASET", help="A stored dataset, or a checkpoint.")
    ],
) -> None:
    """Check the checksums and invariants of a dataset or checkpoint, and name each damaged file."""
    from hopstore.io.checkpoints import verify as checkpoints
    from hopstore.io.verify import find_damage

    if checkpoints.is_checkpoint(dataset):
        damage, advice = checkpoints.find_damage(dataset), "Restore"
    else:
        damage, advice = find_damage(dataset), "Import it again, or restore"
    if damage:
        lines = "".join(f"\n  {each.removeprefix('[verify] ')}" for each in damage)
        raise ValueError(f"[verify] {dataset} is damaged. {advice}:{lines}")
    typer.echo(f"{dataset}: OK. Sizes, checksums and invariants hold.")
