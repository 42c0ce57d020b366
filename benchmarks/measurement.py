"""Runs a benchmark in a separate process, and measures its time, peak memory and time per model."""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pkgutil import resolve_name
from time import perf_counter
from typing import Any

from passerby.shared.runtime import network
from passerby.shared.runtime.registry import ModelSpec

_MODEL_DISPLAY_NAMES = {"default-clip-image": "CLIP", "detector": "DETR"}


@dataclass
class BenchmarkResult:
    """The measurements of one benchmark process."""

    seconds: float = 0.0
    note: str = ""
    peak_memory_mib: float = 0.0
    model_seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The time spent in each of the product's models."""

    def __str__(self) -> str:
        rounded_seconds = float(f"{self.seconds:.3g}")
        return f"{rounded_seconds:,g} s, {self.peak_memory_mib:,.0f} MiB"

    @property
    def profile(self) -> str:
        """The percentage of the time that each model took."""
        return ", ".join(
            f"{name} {seconds / self.seconds:.0%}" for name, seconds in self.model_seconds.items()
        )


# A child's peak memory starts at the size of its parent, so a small launcher process starts the child.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(f"\\n{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")
"""
_process_result = BenchmarkResult()
_current_weight = 0.0


@contextmanager
def measure_time(weight: float = 1.0) -> Iterator[None]:
    """Add the duration of the `with` block, multiplied by `weight`, to this process's result."""
    global _current_weight
    _current_weight = weight
    start_time = perf_counter()
    yield
    _process_result.seconds += weight * (perf_counter() - start_time)
    _current_weight = 0.0


def measure_command(arguments: Sequence[Any]) -> tuple[BenchmarkResult, str]:
    """Run the command `arguments`. Return its time and peak memory, and its standard output."""
    start_time = perf_counter()
    output = subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER, *map(str, arguments)], text=True)
    command_output, _, peak_kib = output.rstrip().rpartition("\n")
    return BenchmarkResult(perf_counter() - start_time, peak_memory_mib=int(peak_kib) / 1024), command_output


def measure_function(function: str, *arguments: Any) -> BenchmarkResult:
    """Call `function` with `arguments` in a new process, and return what `measure_time` recorded there.

    `function` is "module:name" within `benchmarks.comparisons`. If it returns a string, that is the note.
    """
    command_result, output = measure_command(
        [sys.executable, "-m", __name__, function, json.dumps(arguments, default=str)]
    )
    result = BenchmarkResult(**json.loads(output.strip().splitlines()[-1]))
    result.peak_memory_mib = command_result.peak_memory_mib
    return result


def _run_function(function: str, arguments_json: str) -> None:
    """Call `function` with every network timed, and print this process's result as JSON."""
    load_network = network.load_network

    def load_timed_network(model_spec: ModelSpec, device: network.Device) -> Callable:
        run_network = load_network(model_spec, device)
        name = _MODEL_DISPLAY_NAMES.get(model_spec.definition.name, model_spec.definition.name)

        def run_timed_network(batch: Any) -> Any:
            start_time = perf_counter()
            outputs = run_network(batch)
            if _current_weight:
                _process_result.model_seconds[name] += _current_weight * (perf_counter() - start_time)
            return outputs

        return run_timed_network

    network.load_network = load_timed_network  # type: ignore[assignment]
    _process_result.note = (
        resolve_name(f"benchmarks.comparisons.{function}")(*json.loads(arguments_json)) or ""
    )
    print(json.dumps(vars(_process_result)))


if __name__ == "__main__":
    # The comparisons import this module by name, so the result must be in that copy and not in `__main__`.
    resolve_name(f"{__spec__.name}:_run_function")(*sys.argv[1:])
