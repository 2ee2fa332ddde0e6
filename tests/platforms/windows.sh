#!/usr/bin/env bash
# Run a command on emulated Windows: conda-forge's Python and Intel's OpenCL driver for CPUs, under Wine.
#
#     tests/platforms/windows.sh python -m detectpp devices
set -euo pipefail
source "$(dirname "$0")/common.sh"
machine=$cache/windows
wine=/usr/lib/wine/wine64

export WINEPREFIX=$machine/wine WINEPATH="Z:$machine/python;Z:$machine/python/Library/bin" LC_ALL=C.UTF-8
export WINEDEBUG=${WINEDEBUG:--all}
# Python's own C library is used, since Wine's lacks functions that NumPy needs. The rest would open windows.
export WINEDLLOVERRIDES='ucrtbase=native,builtin;mscoree,mshtml,winedbg.exe,winemenubuilder.exe='

set_up_windows() {
    "$tools/python" "$checkout/tests/platforms/conda_install.py" "$machine/python" 'python 3.11.*'
    "$tools/uv" pip install -q --python "$tools/python" --no-cache --target driver \
        --python-platform x86_64-pc-windows-msvc intel-opencl-rt
    "$wine" winecfg -v win10
    "$wine" reg add 'HKLM\SOFTWARE\Khronos\OpenCL\Vendors' /f /t REG_DWORD /d 0 \
        /v "Z:${machine//\//\\}\\driver\\Library\\bin\\intelocl64.dll"
    /usr/lib/wine/wineserver --wait
}

debian_install wine wine64
once "$machine" set_up_windows
install_wheels "$machine/python/Lib/site-packages" x86_64-pc-windows-msvc

export DETECTPP_CHECKOUT=Z:${checkout//\//\\} PYTHONPYCACHEPREFIX=Z:$machine/bytecode # pytest's holds Windows paths
# Under Wine, Python does not start if its output goes straight to a file, such as the log of a CI run.
{ "$wine" "$@" 2>&1 >&3 3>&- | cat >&2; } 3>&1 | cat
