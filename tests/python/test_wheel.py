"""Installing with pip into clean environments, and using the result away from the sources."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
SPEC = "conv c=1 in=5 k=1 filter=2"

# It uses plain buffers as arrays, so that it needs nothing but the package.
PROGRAM = """
import array, sys, convtune
def floats(values, shape):
    return memoryview(array.array("f", values)).cast("B").cast("f", shape)
assert convtune.__file__.startswith(sys.prefix), convtune.__file__
handle = convtune.Dispatcher("convtune.db", device="host").resolve(convtune.query()[0].spec, alignment=16)
y = floats([0] * 4, handle.output_shape)
handle.run(floats([1, 2, 3, 4, 5], handle.input_shape), y, handle.pack(floats([1, 10], handle.weight_shape)))
print(*y.cast("B").cast("f"))
"""


def call(*command, status=0, env=None):
    unset = ("PYTHONPATH", "CONVTUNE_PYTHON", "CONVTUNE_CUDA_PATH")
    env = {key: value for key, value in os.environ.items() if key not in unset} | (env or {})
    result = subprocess.run(
        list(map(str, command)), env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert status in (None, result.returncode), result.stdout
    return result.stdout


def pip(*arguments, **keywords):
    return call(sys.executable, "-m", "pip", *arguments, **keywords)


@pytest.fixture(scope="module")
def build_flags():
    """Has pip build as the build tree was built, and reuse its objects."""
    if not (BUILD / "python").is_dir():
        pytest.skip("needs the build tree of scripts/test")
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
    names = ("CONVTUNE_CUDA_ROOTS", "CONVTUNE_SHARED_FMT", "CONVTUNE_BUILD_CACHE_DIR")
    values = {name: cache[name] for name in names}
    values["CMAKE_CXX_COMPILER_LAUNCHER"] = f"{Path(__file__).with_name('reuse_object.sh')};{BUILD}"
    settings = [f"--config-settings=cmake.define.{name}={value}" for name, value in values.items()]
    return ["--no-build-isolation", "--no-deps", *settings]


@pytest.fixture(scope="module")
def wheel(build_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", *build_flags, "--wheel-dir", folder, ROOT)
    (path,) = folder.glob("convtune-*.whl")
    return path


class Environment:
    """A virtual environment with nothing in it, not even pip."""

    def __init__(self, folder):
        call(sys.executable, "-m", "venv", "--without-pip", folder)
        self.python = folder / "bin" / "python"
        (self.packages,) = folder.glob("lib/python*/site-packages")

    def install(self, *arguments, **keywords):
        return pip("--python", self.python, "install", "--no-compile", *arguments, **keywords)

    def __call__(self, *command, env=None, **keywords):
        path = {"PATH": f"{self.python.parent}:{os.environ['PATH']}"}
        return call(*command, env=path | (env or {}), **keywords)

    def tunes_and_runs(self, *source):
        self("convtune", "tune", *source, "--device", "host", "--variant", "naive", "--max-candidates", 1)
        return self("python", "-c", PROGRAM) == "21.0 32.0 43.0 54.0\n"


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "clean environment")


def test_the_wheel_gives_the_module_the_commands_and_onnx(wheel, environment):
    log = environment.install("--constraint", ROOT / "scripts" / "versions.txt", wheel, status=None)
    if "Failed to establish a new connection" in log:
        pytest.skip("needs PyPI, for the wheel's dependencies")
    assert "Successfully installed convtune" in log, log
    shutil.copy(ROOT / "tests" / "formats" / "pytorch" / "resnet18.onnx", ".")
    assert "filter" in environment("convtune", "import", "resnet18.onnx", "--batch", 1)
    assert environment.tunes_and_runs(SPEC)

    version = environment("python", "-c", "import convtune; print(convtune.__version__)").strip()
    assert environment("convtune", "--version").split() == ["convtune", version]
    assert wheel.name.split("-")[1] == version
    (entry_points,) = environment.packages.glob("convtune-*.dist-info/entry_points.txt")
    assert "[torch_dynamo_backends]\nconvtune = convtune.pytorch.inductor:backend" in entry_points.read_text()
    assert "Usage" in environment("convtune-slurm", "--help")
    for name in ("py.typed", "_core.pyi", "lib/libconvtune_aoti.so"):
        assert (environment.packages / "convtune" / name).exists()
    assert ("-cp312-abi3-" in wheel.name) == (sys.version_info >= (3, 12))
    assert "pip install torch" in environment("python", "-c", "from convtune import optimize", status=1)


def test_a_git_url_gives_the_module_and_the_command(build_flags, environment, tmp_path):
    repository = tmp_path / "repository"
    for name in call("git", "-C", ROOT, "ls-files", "-z", "-c", "-o", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "copy"]):
        call(*git, *words)

    # The build's tools are lent for the installation alone.
    lent = environment.packages / "lent.pth"
    lent.write_text("\n".join(entry for entry in sys.path if entry.endswith("-packages")))
    environment.install(*build_flags, "--ignore-installed", f"git+{repository.as_uri()}")
    lent.unlink()
    shutil.rmtree(repository)

    assert environment.tunes_and_runs(SPEC)
    assert f"`{environment.python} -m pip install onnx`" in environment("convtune", "doctor", status=None)


def test_nvidias_packages_come_before_the_systems_libraries(wheel, environment):
    installed = [path for entry in sys.path for path in Path(entry).glob("nvidia/cu13/lib/libnvrtc.so.13")]
    if not installed:
        pytest.skip("needs NVIDIA's packages, which PyTorch installs")
    environment.install("--no-deps", wheel)
    (environment.packages / "nvidia").symlink_to(installed[0].parents[2])
    log = environment("convtune", "doctor", status=None, env={"LD_DEBUG": "libs"})
    for library in ("libnvrtc.so.13", "libcupti.so.13", "libcublasLt.so.13", "libcudnn.so.9"):
        (path,) = set(re.findall(rf"calling init: (.*/{re.escape(library)})$", log, re.MULTILINE))
        assert Path(path).is_relative_to(environment.packages)
    environment("convtune", "compile", SPEC, "--variant", "naive", env={"CONVTUNE_CACHE_DIR": "cache"})


def test_a_build_without_the_cpp_libraries_says_what_to_install(build_flags):
    hidden = "--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"
    log = pip("wheel", *build_flags, hidden, ROOT, status=1)
    (advised,) = re.findall(r"apt-get install (.*)", log)
    needed = re.search(
        r"^configure\(\) {(.*?)need_nvidia", (ROOT / "scripts/setup.sh").read_text(), re.M | re.S
    )
    assert {"g++", "python3-dev", *re.findall(r"\S+-dev", needed[1])} == set(advised.split())


def test_importing_the_package_leaves_pytorch_alone():
    script = "import sys; from convtune import *; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
