# Shared by the scripts that emulate another platform. They need Debian 12 on x86-64, and Python 3.11 or later.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${DETECTPP_PLATFORM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/detectpp-platforms}
tools=$cache/tools/bin
mkdir -p "$cache"

# The host's settings for these would name what the emulated machine lacks, or slow its every start.
unset PYTHONPATH PYTHONHOME PYTHONDONTWRITEBYTECODE OCL_ICD_FILENAMES OCL_ICD_VENDORS OPENBLAS_CORETYPE DETECTPP_DEVICE

# Install those of the named Debian packages that the host lacks.
debian_install() {
    local as_root=()
    [ "$(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" != $# ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    (
        flock 9 # apt refuses to run twice at once
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
    ) 9>"$cache/apt.lock" </dev/null >/dev/null
}

# once FOLDER FUNCTION: call the function to fill an empty folder, unless this same function has already filled it.
once() {
    local folder=$1 recipe
    recipe=$(declare -f "$2")
    (
        flock 9
        [ "$(cat "$folder/.recipe" 2>/dev/null)" != "$recipe" ] || exit 0
        echo "Setting up $folder"
        rm -rf "$folder"
        mkdir -p "$folder"
        cd "$folder"
        "$2"
        echo "$recipe" >.recipe
    ) 9>"$cache/$2.lock" </dev/null >&2
}

set_up_tools() {
    python3 -c 'import ensurepip' 2>/dev/null || debian_install python3-venv
    python3 -m venv .
    bin/python -m pip install -q uv py-rattler
}

# install_wheels FOLDER PLATFORM [ARGUMENT FOR UV...]: give another platform's Python what the tests need.
install_wheels() {
    local folder=$1 platform=$2
    shift 2
    "$tools/uv" pip install -q --python "$tools/python" --cache-dir "$cache/wheels" --target "$folder" \
        --python-platform "$platform" --python-version 3.11 --only-binary :all: \
        --requirements "$checkout/pyproject.toml" --extra test "$@" >&2
    cp "$checkout/tests/platforms/checkout_finder.py" "$folder"
    echo 'import checkout_finder' >"$folder/checkout_finder.pth"
}

once "$cache/tools" set_up_tools
export DETECTPP_CHECKOUT=$checkout
