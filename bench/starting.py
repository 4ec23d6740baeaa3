"""How a benchmark's script starts."""

import argparse
from collections.abc import Collection
from pathlib import Path

from prepare import prepare
from turns import use_two_cores


def start(parser: argparse.ArgumentParser, sections: Collection[str]) -> argparse.Namespace:
    """Parse the script's own options and the common ones, and prepare the workload."""
    parser.add_argument("--data", type=Path, required=True, help="folder for the generated data")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full node count")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    args = parser.parse_args()
    use_two_cores()
    prepare(args.data.absolute() / f"scale-{args.scale:g}", args.scale)
    return args
