# shellcheck shell=bash disable=SC2034
# What the other scripts share: installing packages, building, and the Python environment.
# Each function prints only to standard error, leaves standard input and the working directory
# alone, and may run in two processes at once.

root=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/build/venv

# Debian's and Ubuntu's names.
build_packages=(
    gcc libc6-dev meson ninja-build pkg-config
    nanopb libnanopb-dev protobuf-compiler python3-protobuf
    libavcodec-dev libavformat-dev libavutil-dev
    libfftw3-dev libinih-dev libjansson-dev libmicrohttpd-dev libpng-dev libsndfile1-dev
    libsodium-dev libsoxr-dev libsqlite3-dev libsystemd-dev libuv1-dev
)
test_packages=(
    "${build_packages[@]}" check ffmpeg flac g++ man-db sox strace systemd
    ca-certificates python3-dev python3-numpy python3-pytest python3-venv
)
lint_packages=("${test_packages[@]}" clang-format-14 clang-tidy-14 git shellcheck)

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" </dev/null 2>&1) || die "$output"
}

# locked FOLDER COMMAND...: runs the command in a subshell that holds the folder's lock.
locked() (
    mkdir -p "$1"
    exec 9<"$1"
    flock 9
    "${@:2}" 9<&-
)

# as_root COMMAND...
as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# apt_get ARGUMENT...
apt_get() {
    quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get -y -o DPkg::Lock::Timeout=300 "$@"
}

# missing_packages PACKAGE...: prints those that are not installed.
missing_packages() {
    local installed package
    installed=$(dpkg-query --show --showformat='${Package} ${db:Status-Status}\n' "$@" 2>/dev/null) || true
    for package; do
        [[ $'\n'$installed$'\n' == *$'\n'"$package installed"$'\n'* ]] || echo "$package"
    done
}

install_missing_packages() {
    local missing
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]}"
    as_root true || die "That needs root. Have this run: apt-get install ${missing[*]}"
    # One unreachable repository fails the update, but need not fail the installation.
    (apt_get update) || true
    apt_get install --no-install-recommends "${missing[@]}"
}

# install_packages PACKAGE...: installs those that are missing. Without apt, it lists them all.
install_packages() {
    if have apt-get && have dpkg-query; then
        locked "$root" install_missing_packages "$@"
    elif [[ ! -e $root/build/build.ninja ]]; then
        say "This system has no apt. If the build fails, install its equivalents of: $*"
    fi
}

# Debian ships promtool with the Prometheus server, which starts when it is installed. So the
# package is only unpacked.
unpack_promtool() {
    cd "$1" || exit
    [[ -x usr/bin/promtool ]] && return
    say "Fetching promtool"
    apt-cache show prometheus &>/dev/null || apt_get update
    apt-get download promtool &>/dev/null || quietly apt-get download prometheus
    dpkg-deb --fsys-tarfile ./*.deb | tar --extract ./usr/bin/promtool
    rm ./*.deb
}

provide_promtool() {
    if ! have promtool && have apt-get; then
        locked "$root/build/promtool" unpack_promtool "$root/build/promtool"
        PATH=$PATH:$root/build/promtool/usr/bin
    fi
}

# So does HAProxy. It is unpacked with whichever of its libraries this system lacks.
unpack_haproxy() {
    cd "$1" || exit
    [[ -x bin/haproxy ]] && return
    say "Fetching HAProxy"
    apt-cache show haproxy &>/dev/null || apt_get update
    local needed package
    mapfile -t needed < <(apt-get --simulate --no-install-recommends install haproxy |
        sed -n 's/^Inst \([^ ]*\).*/\1/p')
    quietly apt-get download haproxy "${needed[@]}"
    for package in ./*.deb; do dpkg-deb --extract "$package" .; done
    rm ./*.deb
    mkdir -p bin
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
        "$PWD/usr/lib/$(gcc -print-multiarch)" "$PWD/usr/sbin/haproxy" >bin/haproxy
    chmod +x bin/haproxy
}

provide_haproxy() {
    if ! have haproxy && have apt-get; then
        locked "$root/build/haproxy" unpack_haproxy "$root/build/haproxy"
        PATH=$PATH:$root/build/haproxy/bin
    fi
}

# A build folder holds absolute paths, so one that was copied or moved with the tree starts afresh.
forget_moved_folder() {
    if [[ -e $1/source-path && $(<"$1/source-path") != "$root" ]]; then
        find "$1" -mindepth 1 -delete
    fi
    printf '%s\n' "$root" >"$1/source-path"
}

build_in() {
    local folder=$1 tests=$2
    shift 2
    # nanopb's generator needs the system's python3, which has the system's protobuf package.
    PATH=/usr/bin:$PATH
    forget_moved_folder "$folder"
    if [[ ! -e $folder/build.ninja ]]; then
        say "Building in $folder"
        quietly meson setup "$folder" "$root" "-Dtests=$tests" "$@"
    elif [[ $tests == true ]]; then
        quietly meson configure "$folder" -Dtests=true
    fi
    if [[ $tests == true ]]; then
        quietly ninja -C "$folder"
    else
        quietly ninja -C "$folder" client/bfly daemon/bflyd
    fi
}

# Builds bfly and bflyd, optimised, in build/.
build_programs() {
    locked "$root/build" build_in "$root/build" false
}

# build_everything FOLDER [MESON_OPTION...]: tests and benchmarks too. The options apply only when
# the folder is first set up.
build_everything() {
    locked "$1" build_in "$1" true "${@:2}"
}

create_venv() {
    local requirements=$root/tests/requirements.txt python=/usr/bin/python3
    cmp --silent "$requirements" "$venv/requirements.txt" && "$venv/bin/python" -c '' && return
    say "Installing Python packages in $venv"
    [[ -x $python ]] || python=python3
    quietly "$python" -m venv --clear --system-site-packages "$venv"
    quietly "$venv/bin/python" -m pip install --requirement "$requirements"
    cp "$requirements" "$venv/requirements.txt"
}

# Makes $venv: tests/requirements.txt on top of the system's numpy, protobuf and pytest.
provide_venv() {
    locked "$root/build" forget_moved_folder "$root/build"
    locked "$root/build" create_venv
}
