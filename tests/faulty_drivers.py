"""Pieces of Python that make a sound driver misbehave, to run before the command does."""

import tempfile
import textwrap
from pathlib import Path


def in_every_process(*changes):
    """Variables that apply the changes to the command, and also to the process in which it checks a driver."""
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    imports = "import ctypes, os, signal, sys, time, detectpp\nfrom detectpp.devices.drivers import discovery, verdicts"
    # Python ignores an error in sitecustomize, and the command would then run unchanged on the real machine.
    code = textwrap.indent("\n".join([imports, *changes]), "    ")
    stop = "import os, traceback; traceback.print_exc(); os._exit(70)"
    (folder / "sitecustomize.py").write_text(f"try:\n{code}\nexcept Exception:\n    {stop}\n")
    return {"PYTHONPATH": str(folder)}


def rewriting(old, new):
    """A compiler that reads `new` where the kernels say `old`."""
    return f"""
from detectpp.devices.opencl import sources
sources._read = lambda name, read=sources._read: read(name).replace({old!r}, {new!r})
"""


def during_check(statement):
    """A check that does this, and nothing else."""
    return f"""
from detectpp.selfcheck import cases
def check(device):
    {statement}
cases.CHECKS = {{"planted": check}}
"""


def alone(index):
    """A machine that has only the device with this index."""
    return f"discovery.listed = lambda listed=discovery.listed: listed()[{index}:][:1]"


def failing_build(log):
    """A compiler that fails with this log, and prints nothing."""
    return f"""
import pyopencl
def build(*arguments):
    raise pyopencl.RuntimeError(pyopencl._cl._ErrorRecord("clBuildProgram", -11, {log!r}))
pyopencl.Program.build = build
"""


NO_DRIVER = """
import pyopencl
from detectpp.devices.drivers import installed
pyopencl.get_platforms, installed.library = list, lambda: None
"""
OLD_COMPILER = failing_build("error: unknown target CPU 'generic'")
CRASH = "ctypes.c_int.from_address(8).value"
ABORTS_IN_THE_PROBE = """
from detectpp.devices.opencl import runtime
def abort(*arguments):
    os.write(2, b"LLVM ERROR: planted\\n")
    os.abort()
runtime.Runtime._compile = abort
"""
CUTS_LOOPS = rewriting("turn < turns;", "turn < min(turns, 65535);")
BROKEN_FILL = "import pyopencl; pyopencl.enqueue_fill_buffer = lambda *arguments: None"
# Right on small inputs, and silently wrong on large ones, as Mesa's rusticl is on llvmpipe.
LOSES_BOXES = """
from detectpp.devices.opencl.device import OpenCL
def detect(*arguments, detect=OpenCL.detect):
    found = detect(*arguments)
    return found._replace(candidates=found.candidates[:300])
OpenCL.detect = detect
"""
UNTESTED = "discovery._TESTED = {}"
FEW_CHECKS = """
from detectpp.selfcheck import cases
cases.CHECKS = {name: cases.CHECKS[name] for name in ("nms", "nms, many")}
"""
