#!/usr/bin/env bash
# Run a command on emulated Windows: conda-forge's Python under Wine. As on a new PC, it has no OpenCL driver at first.
#
#     tests/platforms/windows.sh python -m detectpp devices --install
set -euo pipefail
source "$(dirname "$0")/common.sh"
machine=$cache/windows
wine=/usr/lib/wine/wine64

export WINEPREFIX=$machine/wine WINEPATH="Z:$machine/python;Z:$machine/python/Library/bin" LC_ALL=C.UTF-8
export WINEDEBUG=${WINEDEBUG:--all}
# Python's own C library is used, since Wine's lacks functions that NumPy needs. The rest are turned off:
# they would open windows, and explorer.exe would keep the output pipes of the process that caused its start.
export WINEDLLOVERRIDES='ucrtbase=native,builtin;mscoree,mshtml,explorer.exe,winedbg.exe,winemenubuilder.exe='

set_up_windows() {
    "$tools/python" "$checkout/tests/platforms/conda_install.py" "$machine/python" 'python 3.11.*'
    "$wine" winecfg -v win10
    /usr/lib/wine/wineserver --wait
}

debian_install wine wine64
once "$machine" set_up_windows
install_wheels "$machine/python/Lib/site-packages" x86_64-pc-windows-msvc pip

export DETECTPP_CHECKOUT=Z:${checkout//\//\\}
export PYTHONPYCACHEPREFIX=Z:$machine/bytecode # or the host's pytest would find Windows paths in its bytecode
# Under Wine, Python does not start if its output goes straight to a file, such as the log of a CI run.
{ "$wine" "$@" 2>&1 >&3 3>&- | cat >&2; } 3>&1 | cat
