"""Reads all of a checkpoint and reports each damaged file."""

import os
from pathlib import Path

from hopstore.io import staging
from hopstore.io.checkpoints.blocks import Reader
from hopstore.io.checkpoints.checkpoint import parsed
from hopstore.io.checkpoints.manifest import CHECKPOINT
from hopstore.io.folder import Folder, read_folder
from hopstore.io.manifest import MANIFEST


def is_checkpoint(path: Path) -> bool:
    """Whether `path` has any file of a checkpoint, and is no dataset."""
    try:
        names = [each.name for each in (staging.parked(path) or path).iterdir()]
    except OSError:
        return False
    is_ours = CHECKPOINT.manifest in names or any(map(CHECKPOINT.data_file.fullmatch, names))
    return is_ours and MANIFEST not in names


def find_damage(path: str | os.PathLike[str]) -> list[str]:
    """Returns a message for each damaged file. Raises if the manifest is missing or damaged."""
    return read_folder(path, "verify", _find_damage, CHECKPOINT)


def _find_damage(folder: Folder) -> list[str]:
    damage = []
    for stored in parsed(folder, folder.manifest_text()).files():
        try:
            Reader(folder, stored).check(folder.operation, stored.rows)
        except (ValueError, OSError) as error:
            if isinstance(error, OSError) and folder.was_replaced():
                raise
            damage.append(str(error))
    return damage
