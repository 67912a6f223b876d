"""The dispatcher's contexts and streams, with a released database, on the two GPUs of fake_driver.cpp."""

import ctypes
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

import convtune

ROOT = Path(__file__).resolve().parents[2]
DRIVER = ROOT / "build" / "tests" / "fake_driver" / "libcuda.so.1"
DB = ROOT / "tests" / "plan" / "released" / "0.1.0.db"
SPEC = "conv c=1 in=32x32 k=56 filter=5 pad=2 bias=1 act=prelu:0.1"
PER_THREAD_STREAM = 2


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
        packed = handle._pack_address(1 << 20, "f32", "kcrs", 7)
        did("allocate", "launch in 7")

        # All that a graph capture sees.
        packed._refill_address(1 << 20, "f16", "krsc", 8)
        did("launch in 8")
        for stream in (0, PER_THREAD_STREAM, 9):
            dispatcher.resolve(spec)._run_addresses(
                2 << 20, 0, packed, 0, 3 << 20, 0, 0, 4 << 20, 0, 0, stream
            )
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


def test_every_call_works_in_the_dispatchers_context_and_leaves_the_callers():
    if not DRIVER.exists():
        pytest.skip("needs the build tree of scripts/test")
    # A process can have one driver.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
        new_process.submit(use_each_gpu_from_each_context).result()
