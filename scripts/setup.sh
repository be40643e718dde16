# Sourced by the other scripts: moves to the repository's root, and defines how they install things.
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-target}

# Installs those of the named Debian packages that are missing.
install_packages() {
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Gives Wine a quiet Windows of its own, rather than the user's.
use_wine() {
    mkdir -p "$target"
    WINEPREFIX=$(realpath "$target")/wine
    export WINEPREFIX WINEDEBUG=-all
    [[ -d $WINEPREFIX ]] || wine wineboot --init
}

# Puts a Python that has the named requirements files installed first on the PATH.
use_python() {
    local file
    install_packages python3-venv
    [[ -x $target/venv/bin/pip ]] || python3 -m venv "$target/venv"
    PATH=$(realpath "$target/venv/bin"):$PATH
    for file; do
        pip install --quiet --disable-pip-version-check --requirement "$file"
    done
}
