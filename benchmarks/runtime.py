"""Compares the speed of two ONNX Runtime wheels.

    python benchmarks/runtime.py cpu|gpu BASELINE OURS [MODEL...]

BASELINE and OURS are folders that the wheels were unpacked or installed into. This needs numpy, and for `gpu`
CUDA and cuDNN on the library path. Rounds alternate between the wheels, each in a new process. A figure is the
median over the rounds of each round's median; the range is that of the ratio within a pair of rounds.
"""

import json
import os
import runpy
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

PROBE = Path(__file__).resolve().parents[1] / "src/gpuwheel/envs/probes/onnxruntime.py"
ROUNDS, SECONDS = 11, 0.3


def workloads(probe: Any, gpu: bool) -> Iterator[tuple[str, bytes, dict[str, Any]]]:
    writer, dtype = probe.writer, "float16" if gpu else "float32"

    def chain(inputs: dict[str, Any], *steps: tuple[str, list[str]], repeats: int = 1) -> tuple[bytes, Any]:
        """Each step takes the last one's output, and then these inputs."""
        nodes = [
            writer.node(operator, [f"x{index}", *more], [f"x{index + 1}"])
            for index, (operator, more) in enumerate(steps * repeats)
        ]
        takes = [writer.value(name, dtype, array.shape) for name, array in inputs.items()]
        return writer.model(nodes, takes, [writer.value(f"x{len(nodes)}", dtype)]), inputs

    def noise(**shapes: tuple[int, ...]) -> dict[str, Any]:
        return {name: array / 16 for name, array in probe.noise(dtype, **shapes).items()}

    size = 16 if gpu else 1
    yield "400 tiny nodes", *chain(noise(x0=(4,), b=(4,)), ("Add", ["b"]), ("Tanh", []), repeats=200)
    convolution = noise(x0=(size, 64, 64, 64), w=(64, 64, 3, 3))
    yield "convolutions", *chain(convolution, ("Conv", ["w"]), ("Relu", []), repeats=4)
    products = noise(x0=(256 * size, 512), w=(512, 512), s=(512,))
    layer = (("MatMul", ["w"]), ("LayerNormalization", ["s"]), ("com.microsoft.Gelu", []), ("Softmax", []))
    yield "transformer layers", *chain(products, *layer, repeats=4)
    elements = noise(x0=(512 * size, 1024), b=(1024,))
    steps = (("Mul", ["b"]), ("Sigmoid", []), ("Transpose", []), ("Erf", []), ("Transpose", []))
    yield "elementwise and transposes", *chain(elements, *steps)
    heads = noise(**dict.fromkeys("qkv", (2, 4096 if gpu else 256, 1024)))
    yield "attention", probe.one_node("com.microsoft.MultiHeadAttention", heads, num_heads=8), heads
    cached = probe.grouped_query_inputs()
    cached = {
        name: array.astype(dtype) if array.dtype.kind == "f" else array for name, array in cached.items()
    }
    operator, outputs = "com.microsoft.GroupQueryAttention", ("y", "keys", "values")
    yield "one decoding step", probe.one_node(operator, cached, outputs, num_heads=8, kv_num_heads=2), cached


def one_round(gpu: bool, models: list[str]) -> dict[str, float]:
    probe = SimpleNamespace(**runpy.run_path(str(PROBE)))
    one_thread, medians = probe.ort.SessionOptions(), {}
    one_thread.intra_op_num_threads = 1  # With more, runs of one wheel differ by a third.
    for name, model, inputs in [*workloads(probe, gpu), *((Path(path).name, path, None) for path in models)]:
        session = probe.on_gpu(model) if gpu else probe.ort.InferenceSession(model, one_thread, [probe.CPU])
        binding, device = session.io_binding(), "cuda" if gpu else "cpu"
        for key, array in (inputs or probe.made_up_inputs(session)).items():
            binding.bind_cpu_input(key, array)  # Copied to the device here, once.
        for output in session.get_outputs():
            binding.bind_output(output.name, device)
        times: list[float] = []
        while len(times) < 20 or sum(times[5:]) < SECONDS:
            began = time.perf_counter()
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            times.append(time.perf_counter() - began)
        medians[name] = statistics.median(times[5:])
    return medians


def main(device: str, baseline: str, ours: str, *models: str) -> None:
    def run(folder: str) -> dict[str, float]:
        argv = [sys.executable, __file__, "round", device, *models]
        return dict(json.loads(subprocess.check_output(argv, env=os.environ | {"PYTHONPATH": folder})))

    for folder in (baseline, ours):
        if not Path(folder, "onnxruntime/__init__.py").exists():
            sys.exit(f"{folder} holds no onnxruntime, so an installed one would be timed in its place.")
    rounds = [(run(baseline), run(ours)) for _ in range(ROUNDS)]
    print(f"{device + ', ms':28} baseline  gpuwheel  gpuwheel's share of the time")
    for name in rounds[0][0]:
        theirs, own = (statistics.median(pair[side][name] for pair in rounds) for side in (0, 1))
        ratios = [second[name] / first[name] for first, second in rounds]
        share = f"{own / theirs:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name:28} {theirs * 1000:8.3f} {own * 1000:9.3f}  {share}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["round"]:
        print(json.dumps(one_round(sys.argv[2] == "gpu", sys.argv[3:])))
    elif len(sys.argv) > 3 and sys.argv[1] in ("cpu", "gpu"):
        main(*sys.argv[1:])
    else:
        sys.exit(__doc__)
