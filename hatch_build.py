"""Compiles the CPU kernel when the package is built. Without a compiler, it is left out.

`python hatch_build.py [FLAG ...]` compiles it in place, with further flags for the compiler.
"""

import concurrent.futures
import importlib.util
import os
import pathlib
import platform
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNEL = pathlib.Path(__file__).parent / "pgm_jax" / "_src" / "engines" / "kernel"

# Nothing like -ffast-math may be added: the kernel relies on infinities and on the underflow flag.
FLAGS = "-std=c++17 -O3 -shared -fPIC -pthread -fvisibility=hidden -fno-strict-aliasing"
FLAGS += " -ftrapping-math -ffp-contract=fast -Wno-psabi"

BUILDS = {"_portable.so": []}
if platform.machine() == "x86_64":
    BUILDS["_avx2.so"] = ["-mavx2", "-mfma"]
    BUILDS["_avx512.so"] = ["-mavx512vl", "-mavx512dq", "-mfma"]


def compile_kernel(extra_flags: Sequence[str] = ()) -> list[pathlib.Path]:
    """A library for each instruction set, of which the package chooses one when it runs."""
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise FileNotFoundError("jaxlib, which has the headers, is not installed")
    command = [*shlex.split(os.environ.get("CXX", "c++")), *FLAGS.split(), *extra_flags]
    command += ["-isystem", pathlib.Path(jaxlib.origin).parent / "include", KERNEL / "kernel.cc"]

    def build(name: str) -> pathlib.Path:
        subprocess.run([*command, *BUILDS[name], "-o", KERNEL / name], check=True)
        return KERNEL / name

    with concurrent.futures.ThreadPoolExecutor() as pool:
        return list(pool.map(build, BUILDS))


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        try:
            libraries = compile_kernel()
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"pgm_jax will run without its CPU kernel: {error}")
            return
        build_data["artifacts"] += [path.relative_to(self.root).as_posix() for path in libraries]
        # The libraries do not use Python's API, so one wheel serves every Python.
        system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{system}")


if __name__ == "__main__":
    compile_kernel(sys.argv[1:])
