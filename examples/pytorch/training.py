"""Times a forward and a backward pass of whole models in bf16 autocast, with PyTorch alone and with convtune.

Each side runs eagerly, compiled, and compiled in a CUDA graph, with cudnn.benchmark on. PyTorch's has both
memory formats, and ours channels last. Our gradients are checked against f32.
"""

import argparse
import gc
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import architectures
import timm
import torch
from measure import OUR_KERNELS, Call, deeper, graphed, kernel_times_us, median_times_us
from models import NETWORKS, Network, converted
from torch import Tensor, nn
from torch.nn import functional
from workers import Result, Worker, begin_benchmark, effort, gpu, time_in_turns, workloads_of

import convtune

IMAGES = (128, 3, 224, 224)
TRAINED = {
    "convnext_tiny": Network(
        "ConvNeXt-T", lambda: timm.create_model("convnext_tiny", ls_init_value=0.3), IMAGES
    ),
    "efficientnet_b0": Network("EfficientNet-B0", NETWORKS["efficientnet_b0"].build, IMAGES),
    "unet3d": NETWORKS["unet3d"],
    "mednext": Network("MedNeXt style network", architectures.MedNext, (1, 1, 96, 96, 96)),
}
PYTORCH, OURS = ("pytorch_default", "pytorch_channels_last"), "ours"
ROUNDS, ROUND_US, CLASSES = 5, 150_000, 3
MOST_ERROR_RATIO = 1.5  # to the error of plain PyTorch's gradients under the same autocast


def prepared(network: Network, side: str, device: str) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    with torch.device(device):
        return converted(network.build(), torch.randn(network.input_size), torch.float32, side != PYTORCH[0])


def step_of(model: nn.Module, call: Callable[[Tensor], Tensor], x: Tensor, casts: bool = True) -> Call:
    labels = (x[:, 0] if x.dim() == 5 else x[:, 0, 0, 0]).mul(10).long() % CLASSES  # of each voxel or image

    def step() -> Tensor:
        model.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, casts):
            loss = functional.cross_entropy(call(x), labels)
        loss.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    return step


def gradients(model: nn.Module, step: Call) -> list[Tensor]:
    """Those of the convolutions' weights, on the CPU, where they do not count as memory of the step."""
    step()
    convs = [each for each in model.modules() if isinstance(each, nn.modules.conv._ConvNd)]
    return [each.weight.grad.cpu() for each in convs if each.weight.grad is not None]


def error(got: list[Tensor], expected: list[Tensor]) -> float:
    """The mean of the layers' relative errors, so that one with large gradients hides no other."""
    return statistics.mean(float((a - b).norm() / b.norm()) for a, b in zip(got, expected, strict=True))


def peak_mib(step: Call) -> float:
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated() / 2**20


def layer_steps(name: str, side: str, _: object) -> Iterator[Result]:
    model, x = prepared(TRAINED[name], side, "cuda")
    with torch.autocast("cuda", torch.bfloat16):
        layers = convtune.layers(model, x, training=True)
    yield {"layers": list(map(tuple, layers))}


def timing_steps(name: str, side: str, options: argparse.Namespace) -> Iterator[Result]:
    """Gets ready, times one round after another, and profiles. It keeps its memory only for the rounds."""
    torch.set_grad_enabled(True)
    model, x = prepared(TRAINED[name], side, "cuda")
    steps = {"eager": step_of(model, model, x)}
    if not options.eager:
        steps["compiled"] = step_of(model, torch.compile(model, fullgraph=True), x)
    fastest = [*steps.values()][-1]
    facts: Result = {}
    torch.backends.cudnn.benchmark = True
    if side == OURS:
        with gpu():
            with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
                expected = gradients(model, step_of(model, model, x, casts=False))
            facts["plain_error"] = error(gradients(model, steps["eager"]), expected)
            with torch.autocast("cuda", torch.bfloat16):
                convtune.optimize(model, x, training=True, db=options.db)
            torch.cuda.empty_cache()
    with gpu():
        steps["eager"]()  # cuDNN times its kernels
    yield {}
    # Inductor times its own in this run, which takes a minute but leaves the GPU nearly idle. It goes by each
    # one's fastest run, so all workers do that at once.
    fastest()
    with gpu():
        facts["peak_mib"] = {mode: peak_mib(step) for mode, step in steps.items()}
        if side == OURS:
            facts["error"] = {mode: error(gradients(model, step), expected) for mode, step in steps.items()}
        torch.cuda.empty_cache()
    gc.collect()
    gc.freeze()  # a full collection of what the compiler left behind takes longer than a step
    yield facts
    if not options.eager:
        steps["compiled_graph"] = graphed(fastest)
    for round in range(ROUNDS):
        yield deeper(16 * round, lambda: median_times_us(steps, 1, ROUND_US))
    steps.pop("compiled_graph", None)
    kernels_us = kernel_times_us(fastest, gpu(), repeats=1) if side == OURS else {}
    model.zero_grad()
    torch.cuda.empty_cache()
    yield kernels_us


def summary(network: Network, sides: dict[str, Result]) -> Result:
    """`sides` has the facts of those that ran to the end. Memory is compared between the fastest two."""
    result: Result = {"title": network.title, "input": network.input_size, "ok": False}
    result |= {key: {side: facts[key] for side, facts in sides.items()} for key in ("time_us", "peak_mib")}
    if set(sides) == {*PYTORCH, OURS}:

        def best(names: tuple[str, ...]) -> Any:
            return min(
                (us, sides[side]["peak_mib"][mode.removesuffix("_graph")])
                for side in names
                for mode, us in sides[side]["time_us"].items()
            )

        ours, theirs, facts = best((OURS,)), best(PYTORCH), sides[OURS]
        result |= {"speed_up": theirs[0] / ours[0], "memory_ratio": ours[1] / theirs[1]}
        result |= {key: facts[key] for key in ("error", "plain_error")}
        result["ok"] = all(
            each <= MOST_ERROR_RATIO * facts["plain_error"] for each in facts["error"].values()
        )
    return result


def tune(options: argparse.Namespace) -> None:
    workloads = workloads_of(layer_steps, [(name, OURS) for name in options.models], options)
    convtune.tune(*workloads, db=options.db, variant=options.variant, **effort(options))


def benchmark(options: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    started = time.perf_counter()
    teams = {
        name: [Worker(timing_steps, name, side, options).begin() for side in (OURS, *PYTORCH)]
        for name in options.models
    }
    workers = [worker for team in teams.values() for worker in team]
    for worker in workers:
        worker.wait()
    for worker in [worker.begin() for worker in workers]:
        worker.facts = worker.wait()
        print(
            f"{worker.name}, {worker.side}: ready at {time.perf_counter() - started:.0f} s", file=sys.stderr
        )
    for name, team in teams.items():
        time_in_turns(team, ROUNDS)
        kernels_us, *_ = [worker.begin().wait() for worker in team]
        finished = [worker for worker in team if not worker.failed]
        result = summary(TRAINED[name], {worker.side: worker.facts for worker in finished})
        print(name, json.dumps(result), flush=True)
        own = {kernel: us for kernel, us in kernels_us.items() if OUR_KERNELS.fullmatch(kernel)}
        yield name, result | {"all_kernels_us": sum(kernels_us.values()), "our_kernels_us": own}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=TRAINED, default=list(TRAINED))
    parser.add_argument("--db", type=Path, default="training.db")
    parser.add_argument("--json", type=Path, default="training.json")
    parser.add_argument(
        "--eager", action="store_true", help="leave out the compiled modes, which take minutes"
    )
    parser.add_argument("--variant", help="as for `convtune tune`")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")  # a step has hundreds of kernels
    options = begin_benchmark(parser)
    if options.only != "time":
        tune(options)
    results: Result = {}
    for name, result in () if options.only == "tune" else benchmark(options):
        results[name] = result
        about = {"gpu": torch.cuda.get_device_name(), "pytorch": torch.__version__}
        options.json.write_text(json.dumps(about | {"models": results}, indent=1) + "\n")
    return 0 if all(result["ok"] for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
