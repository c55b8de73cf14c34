"""Writes the CMake calls that give sources precompiled headers and reduce a build to some operators.

`hook.cmake` lists every target's sources, runs this, and includes the result.
"""

import argparse
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.sources.cpp import Includes, sets_macros_for_headers

# For each target, the sets of headers worth precompiling. A source takes the first set that it already
# includes in full, so in any release it sees no declaration that it would not have seen.
PRECOMPILED = {
    "onnx": [["onnx/defs/schema.h"]],
    "onnxruntime_framework": [
        ["core/framework/session_state.h"],
        ["core/graph/graph_viewer.h"],
        ["core/graph/onnx_protobuf.h"],
        ["core/common/common.h"],
    ],
    "onnxruntime_graph": [["core/graph/onnx_protobuf.h"]],
    "onnxruntime_optimizer": [
        ["core/graph/graph_utils.h", "core/optimizer/initializer.h"],
        ["core/graph/graph_viewer.h"],
    ],
    "onnxruntime_providers": [
        ["core/framework/op_kernel.h", "core/util/math_cpuonly.h"],
        ["core/framework/op_kernel.h"],
        ["core/graph/onnx_protobuf.h"],
    ],
    "onnxruntime_providers_cuda": [
        ["core/providers/cuda/cudnn_common.h"],
        ["core/providers/cuda/cuda_kernel.h"],
        ["core/providers/cuda/cuda_common.h"],
        ["core/providers/shared_library/provider_api.h"],
    ],
    "onnxruntime_session": [["core/session/inference_session.h"]],
}
FEWEST_SOURCES = 3
"""With fewer, making the header costs more than it saves."""

_REGISTRY = re.compile(r"/(cpu|cuda)/[^/]*(execution_provider|_kernels)\.cc$")
_ENTRY = re.compile(r"BuildKernelCreateInfo<\s*[A-Z][A-Z_]*\([^()]*?(\w+)\s*\)\s*>\s*,?")


@dataclass(frozen=True)
class Source:
    listed: str
    """As the target spells it."""
    path: Path
    own_flags: bool


def own_includes(checkout: Path) -> Includes:
    return Includes([checkout / "onnxruntime", checkout / "include" / "onnxruntime"])


def reduced_registry(text: str, operators: Collection[str]) -> str:
    """Keeps every type, version and domain of the operators in a table of kernels."""
    return _ENTRY.sub(lambda entry: entry[0] if entry[1] in operators else "", text)


def call(function: str, *arguments: object) -> str:
    return f"{function}({' '.join(f'[==[{argument}]==]' for argument in arguments)})\n"


def precompile(target: str, sources: Sequence[Source], includes: Includes) -> Iterator[str]:
    reached = {
        source: includes.reached(source.path)
        for source in sources
        if source.path.suffix != ".cu"
        and source.path.is_file()
        and not source.own_flags
        and not sets_macros_for_headers(source.path)
    }
    parts = 0
    served: set[Source] = set()
    for names in PRECOMPILED[target]:
        headers = [includes.find(name) for name in names]
        members = [s for s in reached if s not in served and reached[s].issuperset(headers)]
        if len(members) < FEWEST_SOURCES:
            continue
        owner = f"{target}_part{parts}" if parts else target
        if parts:
            yield call("gpuwheel_split", target, owner, *(source.listed for source in members))
        only_cxx = (f"$<$<COMPILE_LANGUAGE:CXX>:{header}>" for header in headers)
        yield call("target_precompile_headers", owner, "PRIVATE", *only_cxx)
        served.update(members)
        parts += 1
    if others := [source.path for source in sources if source not in served]:
        skip = ["PROPERTIES", "SKIP_PRECOMPILE_HEADERS", "ON"]
        yield call("set_source_files_properties", *others, "TARGET_DIRECTORY", target, *skip)
    yield call("message", "STATUS", f"gpuwheel: precompiled headers for {len(served)} files of {target}")


def reduce_registries(
    target: str, sources: list[Source], operators: Collection[str], work: Path
) -> Iterator[str]:
    """Replaces the target's tables of kernels, in `sources` too."""
    for index, source in enumerate(sources):
        if not _REGISTRY.search(str(source.path)):
            continue
        text = source.path.read_text(encoding="utf-8")
        if (reduced := reduced_registry(text, operators)) == text:
            continue
        copy = work / source.path.name
        if not copy.is_file() or copy.read_text(encoding="utf-8") != reduced:
            copy.write_text(reduced, encoding="utf-8")
        yield call("gpuwheel_remove_sources", target, source.listed)
        yield call("target_sources", target, "PRIVATE", copy)
        yield call(
            "set_source_files_properties", copy, "PROPERTIES", "INCLUDE_DIRECTORIES", source.path.parent
        )
        sources[index] = Source(str(copy), copy, own_flags=False)


def arrange(
    checkout: Path, work: Path, operators: Collection[str], unused: Collection[str], headers: bool
) -> Iterator[str]:
    targets: dict[tuple[str, str], list[Source]] = defaultdict(list)
    for line in (work / "sources.tsv").read_text(encoding="utf-8").splitlines():
        target, folder, listed, flags = line.split("\t", 3)
        targets[target, folder].append(
            Source(listed, Path(os.path.normpath(Path(folder, listed))), bool(flags))
        )
    own = own_includes(checkout)
    for (target, folder), sources in targets.items():
        if operators:
            yield from reduce_registries(target, sources, operators, work)
        if headers and target in PRECOMPILED:
            yield from precompile(target, sources, Includes([Path(folder)]) if target == "onnx" else own)
        if left_out := [source.path for source in sources if str(source.path) in unused]:
            yield call("gpuwheel_leave_out", target, *left_out)


def _lines(file: str) -> set[str]:
    return set(Path(file).read_text(encoding="utf-8").splitlines()) if file else set()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=lambda text: Path(os.path.normpath(text)))
    parser.add_argument("work", type=Path)
    parser.add_argument("--operators", type=_lines)
    parser.add_argument("--unused", type=_lines)
    parser.add_argument("--precompile", action="store_true")
    given = parser.parse_args()
    calls = arrange(given.checkout, given.work, given.operators, given.unused, given.precompile)
    (given.work / "arrange.cmake").write_text("".join(calls), encoding="utf-8")
