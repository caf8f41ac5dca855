"""The hardware and the libraries on which the figures are taken.

python benchmarks/machine.py
"""

import os
import platform
from importlib.metadata import version

import psutil
import torch
from measuring import say

LIBRARIES = "torch", "numpy", "polars", "tenseal", "flwr", "opacus", "scikit-learn", "transformers"

if __name__ == "__main__":
    processor = torch.cpu.get_capabilities()
    native = any(value for name, value in processor.items() if "bf16" in name)
    say(
        f"Taken on {os.cpu_count()} cores of {processor['cpu_name']} ({'with' if native else 'without'} bfloat16) "
        f"and {psutil.virtual_memory().total / 2**30:.0f} GB, under {platform.system()} with "
        f"Python {platform.python_version()}, {', '.join(f'{name} {version(name)}' for name in LIBRARIES)}."
    )
