"""The package's names, as released. A later release may add to them, but removes and changes none."""


def tune(
    *sources, db=None, device="cuda", cache="cold", batch=None, dtype=None, layout=None, shape=None, dim=None,
    op=None, kernel=None, variant=None, config=None, max_candidates=None, max_workspace_bytes=None,
    deterministic=False, strict_nan=False, budget=None, exhaustive=False, retune=False, shard=None, seed=None,
    jobs=None, timeout=None, verbose=True
): ...  # fmt: skip


def query(
    *sources, db=None, all=False, gpu=None, cache="cold", workload=None, name=None, batch=None, dtype=None,
    layout=None, shape=None, dim=None, op=None, kernel=None, variant=None, config=None,
    max_workspace_bytes=None, deterministic=False, strict_nan=False, verbose=True
): ...  # fmt: skip


def layers(model, example_input): ...


def optimize(
    model, example_input, *, db=None, device="cuda", cache="cold", variant=None, max_candidates=None,
    budget=None, verbose=True
): ...  # fmt: skip


class Error(RuntimeError): ...


class InputError(Error, ValueError): ...


class DeviceError(Error): ...


class OutOfMemory(Error): ...


class NoWinner(Error): ...


class Result:
    name = spec = workload = count = device = cache = variant = config = status = detail = time_us = ...
    spread = samples = timer = cudnn_us = cudnn_conv_us = floor_us = workspace_bytes = deterministic = ...
    spreads_nan = size_generic = registers = shared_bytes = occupancy = finalist = disturbed = ...
    stale = pinned = ...


class Choice:
    match = verified = variant = config = tuned_spec = tuned_gpu = tuned_time_us = reason = skipped = ...


class Miss:
    spec = reason = ...


class Workspace:
    bytes = ...


class PackedWeights:
    def refill(self, weights, *, stream=0): ...


class Handle:
    spec = device = choice = input_shape = weight_shape = output_shape = workspace_bytes = ...

    def allocate_workspace(self): ...
    def pack(self, weights, *, stream=0): ...
    def accepts(self, weights): ...
    def run(
        self, input, output, weights=None, *, add=None, scale=None, bias=None, residual=None, slopes=None,
        workspace=None, stream=0
    ): ...  # fmt: skip


class Dispatcher:
    device = ...

    def __init__(
        self, db, *, device="cuda", cache="cold", strict=False, variant=None, max_workspace_bytes=None,
        deterministic=False, strict_nan=False, nvtx=False, host_user_kernels=()
    ): ...  # fmt: skip
    def resolve(self, spec, *, name="", alignment=16): ...
    def misses(self): ...
    def write_misses(self, path): ...
