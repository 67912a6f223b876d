"""The dispatcher's contexts and streams, with a released database, on the two GPUs of fake_driver.cpp."""

import ctypes
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import convtune

ROOT = Path(__file__).resolve().parents[2]
DRIVER = ROOT / "build" / "tests" / "fake_driver" / "libcuda.so.1"
DB = ROOT / "tests" / "plan" / "released" / "0.1.0.db"
SPEC = "conv c=1 in=32x32 k=56 filter=5 pad=2 bias=1 act=prelu:0.1"
PER_THREAD_STREAM = 2
DLPACK_CUDA = 2


class Driver:
    def __init__(self):
        self.library = ctypes.CDLL(str(DRIVER))  # convtune takes the copy that the process has loaded
        self.library.take_calls.restype = ctypes.c_char_p

    def calls(self):
        return set(self.library.take_calls().decode().splitlines())

    def enter(self, gpu):
        context = ctypes.c_void_p()
        self.library.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu)
        self.library.cuCtxSetCurrent(context)

    def current_gpu(self):
        gpu = ctypes.c_int()
        return gpu.value if self.library.cuCtxGetDevice(ctypes.byref(gpu)) == 0 else None


class OnGpu:
    """NumPy's memory, which says that it is a GPU's. The driver never reads it."""

    def __init__(self, gpu, shape):
        self.gpu, self.array = gpu, np.zeros(shape, np.float32)

    def __dlpack__(self, **_):
        capsule, open_capsule = self.array.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        open_capsule.restype, open_capsule.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        (ctypes.c_int * 2).from_address(open_capsule(capsule, b"dltensor") + 8)[:] = DLPACK_CUDA, self.gpu
        return capsule


def use_gpu(gpu, callers_gpu):
    driver = Driver()
    if callers_gpu is not None:
        driver.enter(callers_gpu)

    def did(*calls):
        assert driver.calls() == {f"{call} on {gpu}" for call in calls}
        assert driver.current_gpu() == callers_gpu

    device = "cuda" if gpu == (callers_gpu or 0) else f"cuda:{gpu}"
    dispatcher = convtune.Dispatcher(DB, device=device, variant="direct.*")
    assert dispatcher.device == f"cuda:{gpu}"
    did()
    for spec, match in {SPEC: "winner", SPEC.replace("32x32", "40x50"): "other_size"}.items():
        handle = dispatcher.resolve(spec)
        assert handle.choice.match == (match if gpu == 0 else "other_gpu")
        did("load")
        shapes = handle.weight_shape, handle.input_shape, handle.output_shape, 56
        weights, x, y, bias = (OnGpu(gpu, shape) for shape in shapes)
        packed = handle.pack(weights, stream=7)
        did("allocate", "launch in 7")

        # All that a graph capture sees.
        packed.refill(weights, stream=8)
        did("launch in 8")
        for stream in (0, PER_THREAD_STREAM, 9):
            dispatcher.resolve(spec).run(x, y, packed, bias=bias, stream=stream)
            did(f"launch in {stream}")
        del packed
        did("free")
    del dispatcher, handle
    did("unload")


def use_each_gpu_from_each_context():
    for gpu in (0, 1):
        for callers_gpu in (None, 0, 1):
            with ThreadPoolExecutor(1) as new_thread:
                new_thread.submit(use_gpu, gpu, callers_gpu).result()


def tune_on_held_gpus():
    driver = Driver()
    for gpu, message in (
        (0, "^the tuner's own words"),
        (1, "exclusive mode .* Tune before the program touches"),
    ):
        driver.enter(gpu)
        failing = mock.patch("convtune._commands._run", side_effect=convtune.Error("the tuner's own words"))
        with failing, pytest.raises(convtune.Error, match=message):
            convtune.tune(SPEC, device=f"cuda:{gpu}")


def with_the_fake_driver(function):
    if not DRIVER.exists():
        pytest.skip("needs the build tree of scripts/test")
    # A process can have one driver.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
        new_process.submit(function).result()


def test_every_call_works_in_the_dispatchers_context_and_leaves_the_callers():
    with_the_fake_driver(use_each_gpu_from_each_context)


def test_tuning_on_a_held_gpu_in_exclusive_mode_says_what_to_do():
    with_the_fake_driver(tune_on_held_gpus)
