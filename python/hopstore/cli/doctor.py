"""`hopstore doctor`: what this build and this machine offer."""

import contextlib
import ctypes
import json
import platform
import sysconfig
from importlib import metadata
from typing import Any

import typer

import hopstore
from hopstore import _core
from hopstore.cli.options import AsJson

_PACKAGES = ("numpy", "pyarrow", "torch", "torch-geometric", "ml_dtypes")


def doctor(as_json: AsJson = False) -> None:
    """Show the build, vector unit, huge pages, GPU and engines."""
    system = _core.system_info()
    facts: dict[str, Any] = {
        "version": hopstore.__version__,
        "compiler": system.compiler,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "vector_unit": system.vector_unit,
        "usable_cores": system.usable_cores,
        "threads": hopstore.get_num_threads(),
        "available_bytes": system.available_bytes,
        "huge_pages": {"private": system.private_huge_pages, "shared": system.shared_huge_pages},
        "gpu": _gpu_facts(),
        "engines": _engine_facts(),
        "packages": {name: _version(name) for name in _PACKAGES},
    }
    typer.echo(json.dumps(facts, indent=2) if as_json else _text(facts))


def _gpu_facts() -> dict[str, Any]:
    gpus = [_core.gpu_info(gpu) for gpu in range(_core.num_gpus())]
    return {
        "backend": _core.cuda_version() != "",
        "cuda": _core.cuda_version() or None,
        "devices": [
            {"name": gpu.name, "sm": gpu.compute_capability, "total_bytes": gpu.total_bytes}
            for gpu in gpus
        ],
        "absent_because": _core.why_no_gpu() or None,
    }


def _gpu_text(facts: dict[str, Any]) -> str:
    devices = "; ".join(
        f"cuda:{i} {gpu['name']}, sm_{gpu['sm']}, {gpu['total_bytes'] / 2**30:.0f} GiB"
        for i, gpu in enumerate(facts["devices"])
    )
    built = f"Built with CUDA {facts['cuda']}. " if facts["backend"] else ""
    return f"{built}{devices or facts['absent_because']}"


def _engine_facts() -> dict[str, Any]:
    with contextlib.suppress(OSError):  # The one that a script has once it imports torch.
        ctypes.CDLL(f"{sysconfig.get_path('platlib')}/nvidia/nccl/lib/libnccl.so.2")
    return {
        engine.name: {
            "version": engine.version or None,
            "path": engine.path or None,
            "absent_because": engine.absence or None,
        }
        for engine in _core.find_engines()
    }


def _engine_text(facts: dict[str, str]) -> str:
    return facts["absent_because"] or f"{facts['version']}, {facts['path']}"


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _text(facts: dict[str, Any]) -> str:
    huge = facts["huge_pages"]
    batches = "yes" if huge["private"] else "no (set transparent_hugepage/enabled to madvise)"
    tables = "yes" if huge["shared"] else "no (they need Linux 6.1 and unfragmented memory)"
    lines = {
        "build": f"hopstore {facts['version']}, {facts['compiler']}, Python {facts['python']}",
        "system": facts["platform"],
        "vector unit": facts["vector_unit"],
        "threads": f"{facts['threads']} of {facts['usable_cores']} usable cores",
        "memory": f"{facts['available_bytes'] / 2**30:.1f} GiB free",
        "huge pages": f"batches: {batches}; tables and graphs: {tables}",
        "GPU": _gpu_text(facts["gpu"]),
        **{name.upper(): _engine_text(engine) for name, engine in facts["engines"].items()},
        **{name: version or "not installed" for name, version in facts["packages"].items()},
    }
    return "\n".join(f"{name:<17}{value}" for name, value in lines.items())
