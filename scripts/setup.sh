# shellcheck shell=bash
# Shared by the scripts beside it. Each need_* function installs what is missing, and otherwise uses neither
# the network nor root. Only apt's packages go outside the build folder.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
jobs=${CONVTUNE_JOBS:-$(nproc)}
python=$PWD/build/venv/bin/python
# Container images often forbid bytecode. Each of the tests' processes would then compile PyTorch or onnx anew.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$PWD/build/bytecode

say() { printf '\n== %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

# Each argument is a package, or COMMAND=PACKAGE where any installation of the command will do.
need_packages() {
  local item missing=() as_root=()
  for item in "$@"; do
    if [[ $item == *=* ]]; then
      command -v "${item%=*}" >/dev/null || missing+=("${item#*=}")
    elif command -v dpkg-query >/dev/null; then # elsewhere, CMake names the libraries that it misses
      [[ $(dpkg-query -W -f '${db:Status-Status}' "$item" 2>/dev/null) == installed* ]] || missing+=("$item")
    fi
  done
  ((${#missing[@]})) || return 0

  command -v apt-get >/dev/null || fail "this system has no apt. Install its equivalents of: ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "there is no sudo. As root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update || say "Some package lists could not be updated; trying those at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}" ||
    fail "apt could not install them. As root, run: apt-get install ${missing[*]}"
}

# It sees the system's packages too, so that those need no download.
need_venv() {
  "$python" -m pip --version &>/dev/null && return
  need_packages python3=python3
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
  python3 -m venv --clear --system-site-packages build/venv
}

pip_install() {
  "$python" -m pip install --quiet --no-compile --disable-pip-version-check --constraint scripts/versions.txt "$@"
}

# Any version that is already there will do.
need_python_modules() {
  local module missing=()
  need_venv
  for module in "$@"; do "$python" -c "import $module" 2>/dev/null || missing+=("$module"); done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]} into build/venv"
  pip_install "${missing[@]}" || fail "pip could not install ${missing[*]}. Check its access to PyPI."
}

# Exactly the pinned versions: another version of a linter finds other faults.
need_python_tools() {
  need_venv
  pip_install "$@" || fail "pip could not install $*. Check its access to PyPI."
}

has_cuda_13() {
  local header
  grep -Eqs '^#define CUDA_VERSION +13[0-9]{3}' "$1/include/cuda.h" || return
  for header in crt/host_defines.h nvrtc.h cupti.h cublasLt.h nvtx3/nvToolsExt.h; do
    [[ -e $1/include/$header || -e $1/extras/CUPTI/include/$header ]] || return
  done
}

has_cudnn_9() { grep -Eqs '^#define CUDNN_MAJOR +9' "$1"/include/{,*-linux-gnu/}cudnn_version.h; }

# Prints the first of the folders that passes the test.
first_root() {
  local test=$1 root
  for root in "${@:2}"; do
    if [[ -n $root ]] && "$test" "$root"; then
      printf '%s\n' "$root"
      return
    fi
  done
  return 1
}

# Unpacks NVIDIA's own packages into a folder, which appears only once it is complete.
fetch_nvidia() {
  local folder=$1
  [[ -d $folder ]] && return
  need_venv
  say "Fetching ${*:2} into $folder"
  rm -rf "$folder.partial"
  pip_install --no-deps --target "$folder.partial" "${@:2}" ||
    fail "pip could not fetch NVIDIA's packages. Check its access to PyPI, or set CUDA_HOME to CUDA 13 and cuDNN 9."
  mv "$folder.partial" "$folder"
}

# Sets nvidia_roots to a CMake list of the folders that hold cuDNN 9 and CUDA 13.
need_nvidia() {
  local cuda cudnn='' fetched=$PWD/build/nvidia
  if cuda=$(first_root has_cuda_13 "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda /usr/local/cuda-13*); then
    cudnn=$(first_root has_cudnn_9 "${CUDNN_HOME:-}" "$cuda" /usr) || true
  else
    fetch_nvidia "$fetched/cuda" nvidia-cuda-{runtime,crt,cccl,nvrtc,cupti} nvidia-cublas nvidia-nvtx
    cuda=$fetched/cuda/nvidia/cu13
  fi
  if [[ -z $cudnn ]]; then
    fetch_nvidia "$fetched/cudnn" nvidia-cudnn-cu13
    cudnn=$fetched/cudnn/nvidia/cudnn
  fi
  # CMake searches /usr last by itself; first, it could shadow the toolkit with the distribution's older one.
  if [[ $cudnn == /usr ]]; then nvidia_roots=$cuda; else nvidia_roots="$cudnn;$cuda"; fi
}

# Configures the release preset in build/. The arguments go to CMake.
configure() {
  need_packages c++=g++ cmake=cmake ninja=ninja-build libboost-context-dev libcli11-dev libcsv-dev libfmt-dev \
    libglib2.0-dev libsqlite3-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev
  # Ubuntu 22.04 has no such package: docs/install.md says how to build it.
  [[ -d /usr/local/include/SQLiteCpp ]] || need_packages libsqlitecpp-dev
  need_nvidia
  say "Configuring"
  cmake --preset release --log-level=WARNING -U 'NVIDIA_*' -DCONVTUNE_CUDA_ROOTS="$nvidia_roots" "$@"
}

configure_everything() {
  need_packages libbenchmark-dev libgmock-dev libgtest-dev librapidcheck-dev
  need_python_modules nanobind
  [[ -e $("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] || need_packages python3-dev
  configure -DCONVTUNE_BUILD_TESTS=ON -DCONVTUNE_BUILD_EXAMPLES=ON -DCONVTUNE_BUILD_PYTHON=ON \
    -DPython_EXECUTABLE="$python" "$@"
}

build() {
  say "Building $1"
  cmake --build build --parallel "$jobs" --target "$1"
}

# Ends a script that goes on after a failed check. The arguments name those that failed.
finish() {
  if (($# > 0)); then
    say "FAILED: $*"
    exit 1
  fi
  say "All passed"
}
