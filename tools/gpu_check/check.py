"""Builds hopstore, tests it on this machine's GPU, benchmarks it and writes one report.

It needs no network and installs nothing. The exit status is 0 only if every step passed.
"""

import argparse
import os
import platform
import re
import shutil
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from steps import Report, Step

ROOT = Path(__file__).resolve().parents[2]

# Run before anything else in each Python that is started.
_STARTUP = """import sys
# An editable install of hopstore would come before the copy that is being checked.
sys.meta_path[:] = [f for f in sys.meta_path if "hopstore" not in type(f).__module__]
"""

# A test that hangs prints its stack before the step is stopped.
_PYTEST = ["-m", "pytest", "-qm", "gpu", "--tb=short", "-o", "faulthandler_timeout=60"]

_REHEARSAL = """# A rehearsal of the GPU check

**No GPU was used.** The real backend was compiled, and all else ran on the simulator, so the
figures below mean nothing."""


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _tool(name: str) -> str:
    """Look beside this Python too, where pip puts cmake and ninja, and in CUDA's usual place."""
    folders = [str(Path(sys.executable).parent), os.environ["PATH"], "/usr/local/cuda/bin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or name


def _sanitizer() -> list[str]:
    return [_tool("compute-sanitizer"), "--error-exitcode=1", "--track-stream-ordered-races=all"]


class Check:
    def __init__(self, folder: Path, report: Report, *, rehearse: bool) -> None:
        self.folder = folder
        self.site = folder / "site"
        self.report = report
        self.rehearse = rehearse
        self.build_env = {"PYTHONPATH": str(self.site)}
        # Other packages' plugins have nothing to add, and one that is broken would stop pytest.
        self.env = {**self.build_env, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        if rehearse:
            startup = ROOT / "tests" / "python" / "simulated" / "startup"
            self.env["PYTHONPATH"] = f"{startup}{os.pathsep}{self.site}"
            self.env["HOPSTORE_SIMULATE"] = str(folder / "simulated")
        self.suite = f"hopstore_{'simulated' if rehearse else 'gpu'}_tests"
        self.c_suite = f"hopstore_capi_{'simulated_' if rehearse else ''}tests"

    def prepare_packages(self, wheels: Path) -> bool:
        """Unpack the wheels of what is not installed. Return whether the module can be built."""
        shutil.rmtree(self.site, ignore_errors=True)
        shutil.copytree(ROOT / "python" / "hopstore", self.site / "hopstore")
        (self.site / "sitecustomize.py").write_text(_STARTUP)
        for wheel in sorted(wheels.glob("*.whl")):
            name = wheel.name.split("-")[0]
            if name == "nanobind" or _version(name) is None:  # An older nanobind would not do.
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(self.site)
        sys.path.insert(0, str(self.site))
        names = ["nanobind", "pytest", "numpy", "torch", "torch-geometric", "cupy-cuda13x", "jax"]
        lines = [f"Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores"]
        lines += [f"{name} {_version(name) or 'is absent'}" for name in names]
        release = [int(part) for part in re.findall("[0-9]+", _version("nanobind") or "0")]
        present = {"nanobind 3.1 or later": release >= [3, 1], "pytest": _version("pytest")}
        missing = [name for name, found in present.items() if not found]
        advice = f"{' and '.join(missing)} missing: bring {wheels.name}/ from `make gpu-wheels`"
        self.report.add(Step("Packages", advice if missing else "passed", 0, "\n".join(lines)))
        return release >= [3, 1]

    def configure(self, *, python: bool) -> bool:
        cmake, ninja = _tool("cmake"), shutil.which(_tool("ninja"))
        options = {
            "HOPSTORE_CUDA": "ON",
            "CMAKE_CUDA_ARCHITECTURES": "90" if self.rehearse else "native",
            "HOPSTORE_TESTS": "ON",
            "HOPSTORE_GOOGLETEST": "OFF",
            "HOPSTORE_PYTHON": "ON" if python else "OFF",
            "Python_EXECUTABLE": sys.executable,
            **({"CMAKE_MAKE_PROGRAM": ninja} if ninja else {}),
        }
        configure: list[str | Path] = [cmake, "-S", ROOT, "-B", self.folder]
        configure += [f"-D{name}={value}" for name, value in options.items()]
        configure += ["-GNinja"] if ninja else []
        return self.report.run("Configure", configure, seconds=60, env=self.build_env)

    def build_library(self) -> bool:
        return self._build("Build", "hopstore_gpu_tests", self.suite, self.c_suite)

    def build_module(self) -> bool:
        """It is a step of its own, so that the C++ suite runs even if it fails."""
        if not self._build(
            "Build for Python", "_core", "_core_simulated" if self.rehearse else "_core"
        ):
            return False
        for module in (self.folder / "bindings").glob("_core*.so"):
            shutil.copy(module, self.site / "hopstore")
        return True

    def _build(self, title: str, *targets: str) -> bool:
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        command = _tool("cmake"), "--build", str(self.folder), jobs, "-t", *targets
        return self.report.run(title, command, seconds=900, env=self.build_env)

    def find_gpu(self) -> bool:
        """The Python suite skips where it finds no GPU, which must not pass for success."""
        code = (
            "import hopstore as hs, torch; x = torch.arange(3, device='cuda');"
            "print(hs._core.__file__, hs.Table.from_array(x)[x], torch.__version__)"
        )
        return self._python("A first gather", ["-c", code], seconds=60)

    def test(self, *, python: bool) -> None:
        program = self.folder / "tests" / "cpp" / self.suite
        env = {"HOPSTORE_REQUIRE_GPU": "1"}
        self.report.run("C++ suite", [program], seconds=self._limit(90), env=env)
        c_program = self.folder / "tests" / "capi" / self.c_suite
        self.report.run("C API suite", [c_program, "--gpu"], seconds=self._limit(90), env=env)
        if not self.rehearse:
            command = *_sanitizer(), str(program), "--gtest_filter=Small*"
            self.report.run("compute-sanitizer, C++", command, seconds=60, env=env)
        if python:
            self._python("Python suite", [*_PYTEST, str(ROOT / "tests" / "python")], seconds=200)

    def sanitize_python(self) -> None:
        small = ROOT / "tests" / "python" / "test_gpu_small.py"
        command = *_sanitizer(), "--report-api-errors=no", sys.executable, *_PYTEST, str(small)
        # Within one of torch's cached blocks, an overrun would go unseen.
        env = {**self.env, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        self.report.run("compute-sanitizer, Python", command, seconds=120, env=env)

    def benchmark(self) -> None:
        arguments = [str(ROOT / "bench" / "run_gpu.py"), f"--scale={0.001 if self.rehearse else 1}"]
        arguments += [] if self.rehearse else ["--require-targets"]
        self._python("Benchmark", arguments, seconds=240, is_markdown=True)

    def _limit(self, seconds: float) -> float:
        """Each step has a limit, so that one that hangs leaves time for the others."""
        return 5 * seconds if self.rehearse else seconds

    def _python(
        self, title: str, arguments: list[str], *, seconds: float, is_markdown: bool = False
    ) -> bool:
        return self.report.run(
            title,
            [sys.executable, *arguments],
            seconds=self._limit(seconds),
            env=self.env,
            is_markdown=is_markdown,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="folder to build in")
    parser.add_argument("--report", type=Path, required=True, help="the Markdown file to write")
    parser.add_argument("--wheels", type=Path, required=True, help="of packages that may be absent")
    parser.add_argument("--rehearse", action="store_true", help="use the simulator, not a GPU")
    args = parser.parse_args()

    heading, seconds = (_REHEARSAL, 3600) if args.rehearse else ("# The GPU check", 570)
    report = Report(args.report.absolute(), heading, seconds)
    check = Check(args.build.absolute(), report, rehearse=args.rehearse)
    python = check.prepare_packages(args.wheels)
    report.run("nvcc", [_tool("nvcc"), "--version"], seconds=20)
    if not args.rehearse and not report.run("GPU", [_tool("nvidia-smi")], seconds=20):
        print("There is no GPU to check. `make gpu-check REHEARSE=1` uses the simulator.")
    elif check.configure(python=python) and check.build_library():
        python = python and check.build_module() and check.find_gpu()
        check.test(python=python)
        if python:
            check.benchmark()
        if python and not args.rehearse:
            check.sanitize_python()
    print(f"The report is {report.path}.")
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
