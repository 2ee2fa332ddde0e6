#!/usr/bin/env bash
# Run a command on an emulated Arm board: Debian's arm64 Python and PoCL under QEMU, with NumPy 1.26 as in vendors' SDKs.
#
#     tests/platforms/arm.sh python -m detectpp devices
#     tests/platforms/arm.sh ./demo 640x480 a.raw    # any program that was built for aarch64
#
# The host's kernel is not told about QEMU, so an Arm program can start another only as `emulate PROGRAM` or `python`.
set -euo pipefail
source "$(dirname "$0")/common.sh"
board=$cache/arm
root=$board/root

unpack_debian() {
    mkdir -p apt/lists/partial apt/archives/partial
    touch apt/status
    cat >apt/config <<END
APT::Architecture "arm64";
#clear APT::Architectures;
APT::Architectures { "arm64"; };
APT::Sandbox::User "$(id -un)";
Dir::Cache "$board/apt";
Dir::State "$board/apt";
Dir::State::status "$board/apt/status";
END
    apt-get -c apt/config -qq update
    apt-get -c apt/config -qq install --download-only --no-install-recommends python3 pocl-opencl-icd coreutils
    printf '%s\0' apt/archives/*.deb | xargs -0 -P "$(nproc)" -I {} dpkg-deb --extract {} "$root"
    rm -r apt
}

# script FILE COMMAND: write a program for the host that passes its arguments to the command.
script() {
    rm -f "$1"
    printf '#!/bin/sh\nexec %s "$@"\n' "$2" >"$1"
    chmod +x "$1"
}

set_up_arm() {
    mkdir root bin vendors
    unpack_debian
    # An absolute link would lead out to the host's files.
    find "$root" -type l -lname '/*' -exec sh -c 'ln -sfn "$0$(readlink "$1")" "$1"' "$root" {} \;

    script bin/emulate "qemu-aarch64 -L '$root'"
    # A virtual environment, whose Python takes this script for itself and so can start more Pythons.
    script bin/python "'$board/bin/emulate' -0 '$board/bin/python' '$root/usr/bin/python3'"
    python3 -m compileall -q root/usr/lib/python3.11 >/dev/null || true # far quicker than under QEMU
    echo "home = $root/usr/bin" >pyvenv.cfg

    # PoCL starts a linker for each kernel. The host's cross linker takes the place of the board's own.
    rm "$root"/usr/bin/aarch64-linux-gnu-ld*
    script "$root/usr/bin/ld" "aarch64-linux-gnu-ld --sysroot='$root' -L '$(echo "$root"/usr/lib/gcc/*/*)'"
    cp "$root/usr/bin/ld" bin/
    echo "$root/usr/lib/aarch64-linux-gnu/$(cat "$root/etc/OpenCL/vendors/pocl.icd")" >vendors/pocl.icd
}

debian_install qemu-user binutils-aarch64-linux-gnu
once "$board" set_up_arm
install_wheels "$board/lib/python3.11/site-packages" aarch64-manylinux_2_36 'numpy==1.26.*' --compile-bytecode

export PATH=$board/bin:$PATH OCL_ICD_VENDORS=$board/vendors XDG_CACHE_HOME=$board/cache XDG_DATA_HOME=$board/data
export QEMU_CPU=${QEMU_CPU:-cortex-a76} # as in the Raspberry Pi 5 and the RK3588

program=$(PATH=$board/bin:$root/usr/bin:$root/bin type -P "${1:?give a command to run}") || {
    echo "the emulated board has no program $1" >&2
    exit 127
}
shift
[[ $program != "$board"/bin/* ]] || exec "$program" "$@"
exec emulate "$program" "$@"
