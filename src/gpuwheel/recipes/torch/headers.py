"""The headers that PyTorch's host code spends its time on, with the costliest sets first."""

from gpuwheel.recipes.base import Precompiled

PRECOMPILED = Precompiled(
    roots=("", "aten/src", "torch/csrc/api/include"),
    sources=("aten/src/ATen/", "torch/csrc/"),
    sets=(
        ("torch/csrc/jit/python/pybind_utils.h",),
        ("torch/csrc/utils/python_arg_parser.h",),
        ("torch/csrc/utils/pybind.h", "ATen/ATen.h"),
        ("torch/csrc/utils/pybind.h",),
        ("torch/nn/module.h",),
        ("torch/csrc/jit/api/module.h",),
        ("torch/csrc/jit/ir/ir.h", "ATen/ATen.h"),
        ("torch/csrc/jit/ir/ir.h",),
        ("torch/library.h", "ATen/ATen.h"),
        ("ATen/core/ivalue.h", "ATen/ATen.h"),
        ("ATen/ATen.h",),
        ("torch/library.h",),
        ("ATen/core/ivalue.h",),
        ("ATen/core/Tensor.h", "ATen/cpu/vec/vec.h"),
        ("ATen/core/Tensor.h",),
        ("ATen/native/cpu/Loops.h",),
    ),
    # Headers use these only to refuse being included.
    harmless=("TORCH_ASSERT_NO_OPERATORS", "TORCH_ASSERT_ONLY_METHOD_OPERATORS"),
    # CPU kernels are compiled once for each instruction set.
    wrappers={
        "aten/src/ATen/native/cpu/": [
            f"build/{{}}.{name}.cpp" for name in ("DEFAULT", "AVX2", "AVX512", "SVE256")
        ]
    },
)
