# Installs what the scripts need. Source it from the repository's root.
# shellcheck shell=bash

VENV=${FOLDSPAR_VENV:-$PWD/target/venv}

step() { printf '\n== %s (at %s s)\n' "$*" "$SECONDS" >&2; }

fail() {
    echo "error: $*" >&2
    exit 1
}

# For a check that needs a tool which cannot be installed: CI fails, and a developer's run says what it left out.
missing() {
    [[ -z ${CI:-} ]] || fail "$* is missing"
    echo "warning: $* is missing, so its checks are left out" >&2
    return 1
}

need_rust() {
    command -v cargo >/dev/null || fail "cargo is missing; install Rust with rustup"
}

# need_python FILE: a virtual environment in $VENV with the requirements that FILE lists.
need_python() {
    [[ -x $VENV/bin/pip ]] || python3 -m venv "$VENV" || fail "Python 3.11 or later, with its venv module, is needed"
    "$VENV/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
}

# Whether the Cargo feature `mpi` can be built and run, after installing what it needs. Its bindings need libclang.
has_mpi() {
    has_program mpicc openmpi-bin libopenmpi-dev libclang-dev &&
        { compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null || has_program clang clang libclang-dev; }
}

# Whether `cargo deny` can be run, after fetching conda-forge's build. Without micromamba it is compiled, in minutes.
has_cargo_deny() {
    local prefix=$PWD/target/tools/cargo-deny
    PATH=$PATH:$prefix/bin
    command -v cargo-deny >/dev/null || ! command -v micromamba >/dev/null ||
        micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge cargo-deny=0.19 || true
    command -v cargo-deny >/dev/null || cargo install --quiet --locked --root "$prefix" cargo-deny@^0.19 || true
    command -v cargo-deny >/dev/null || missing "cargo-deny"
}

# A Vulkan driver for the tests of the GPU back end. Mesa's lavapipe runs on the CPU. Other systems have their own.
need_vulkan() {
    local drivers='/usr/share/vulkan/icd.d/lvp_icd*.json'
    [[ $(uname) != Linux ]] || compgen -G "$drivers" >/dev/null || install_packages mesa-vulkan-drivers libvulkan1 ||
        fail "lavapipe is missing; install Mesa's Vulkan drivers and the Vulkan loader"
    # Mesa complains in every process that lacks this.
    export XDG_RUNTIME_DIR=${XDG_RUNTIME_DIR:-${TMPDIR:-/tmp}}
}

# install_packages PACKAGE...: installs Debian's, where there is apt.
install_packages() {
    local sudo=()
    [[ $(id -u) == 0 ]] || sudo=(sudo)
    command -v apt-get >/dev/null && "${sudo[@]}" apt-get update -qq &&
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# has_program PROGRAM PACKAGE...: whether PROGRAM is there, after installing Debian's PACKAGEs if it was not.
has_program() {
    local program=$1
    shift
    command -v "$program" >/dev/null || install_packages "$@" || true
    command -v "$program" >/dev/null || missing "$program"
}
