"""convtune.enable(): a program that knows nothing else of us."""

import contextlib
import copy
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import STRICT, Block, conv, left_to_pytorch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import convtune
from convtune import _tuner
from convtune.pytorch import contest
from convtune.pytorch.aten.state import PASSING_ON

pytestmark = STRICT
TIMES_US = contest.times_us


def ran():
    """Returns the calls since `enable`, by the last word of the layer's name and by what ran them."""
    found = Counter()
    for each in convtune.stats():
        if each.model == "enable":
            part = each.name.partition(".")[2] or "forward"
            found[part] += each.kernels.total()
            found.update({(part, cause): count for cause, count in each.pytorch.items()})
    return dict(+found)


def step(model, x):
    """Returns the output and the gradients, with the strides that the kernels gave them."""
    with torch.enable_grad():
        y = model(x := x.detach().requires_grad_())
        wanted = [x, *(each for each in model.parameters() if each.requires_grad)]
        return y, *torch.autograd.grad(y.float().square().sum(), wanted)


def agrees(function, *arguments, tolerance=1e-4):
    got = function(*arguments)
    with PASSING_ON, torch.autograd.set_multithreading_enabled(False):
        expected = function(*arguments)
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, check_stride=True)


def trials(db):
    with contextlib.closing(sqlite3.connect(db)) as connection:
        return connection.execute("SELECT count(*) FROM all_trials").fetchone()[0]


def never_tune(monkeypatch):
    monkeypatch.setattr(_tuner.Tuner, "tune", lambda *_: pytest.fail("it tuned"))


def test_it_runs_every_convolution_until_it_is_disabled(enabled):
    model, x = Block().to(enabled.device), enabled.randn()
    agrees(step, model, x)
    assert ran() == {"forward": 1, "dgrad": 1, "wgrad": 1}
    model.conv.weight.data.mul_(-2)
    agrees(step, model, x)
    convtune.disable()
    convtune.disable()
    step(model, x)
    assert ran() == {"forward": 2, "dgrad": 2, "wgrad": 2}


@pytest.mark.parametrize("size", [(2, 4, 5, 6), (1, 4, 1, 6), (2, 4, 1, 1)])
@pytest.mark.parametrize("last", ["input", "weights", "both"])
def test_results_have_pytorchs_strides(enabled, size, last):
    model, x = conv().to(enabled.device), enabled.randn(*size)
    model = model if last == "input" else model.to(memory_format=torch.channels_last)
    agrees(step, model, x if last == "weights" else x.to(memory_format=torch.channels_last))
    assert ran() == {"forward": 1, "dgrad": 1, "wgrad": 1}


def test_views_and_weights_that_make_a_1d_layer_channels_last(enabled):
    layer = nn.Conv1d(4, 4, 3).to(enabled.device)
    agrees(step, layer, enabled.randn(2, 9, 5)[..., 1:].mT)
    layer.weight.data, layer.bias.data = enabled.randn(4, 3, 4).mT, enabled.randn(8)[::2]
    agrees(step, layer, enabled.randn(2, 4, 9))
    assert ran() == {"forward": 2, "dgrad": 2, "wgrad": 2}


@pytest.mark.parametrize(("frozen", "parts"), [("weight", ["dgrad"]), ("bias", ["dgrad", "wgrad"])])
def test_only_the_wanted_gradients_are_made(enabled, frozen, parts):
    getattr(model := conv().to(enabled.device), frozen).requires_grad_(False)
    agrees(step, model, enabled.randn())
    assert ran() == dict.fromkeys(["forward", *parts], 1)


def test_autocast(enabled):
    with torch.autocast(enabled.device, torch.bfloat16):
        agrees(step, conv().to(enabled.device), enabled.randn(), tolerance=0.03)
    assert ran() == {"forward": 1, "dgrad": 1, "wgrad": 1}


def test_other_sizes_wait_for_no_tuner_unless_each_is_to_be_tuned(enabled, monkeypatch):
    model = conv().to(enabled.device)
    step(model, enabled.randn())
    with monkeypatch.context() as patches:
        never_tune(patches)
        for size in ((3, 4, 5, 6), (2, 4, 9, 7), (4, 11, 3)):
            agrees(step, model, enabled.randn(*size))
    assert ran() == {"forward": 4, "dgrad": 4, "wgrad": 4}
    convtune.enable(**enabled.options, each_size=True)
    agrees(model, enabled.randn(2, 4, 9, 7))
    assert ran() == {"forward": 1}
    assert any(" in=9x7 " in each.spec for each in convtune.query(db=enabled.options["db"]))


class Tagged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        assert func.__name__ != "new_empty_strided"
        return super().__torch_function__(func, types, args, kwargs)


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
def test_whatever_calls_it(enabled):
    model, x = conv().to(enabled.device), enabled.randn()

    def counted(x):
        with FlopCounterMode(display=False) as counter:
            return model(x), counter.get_total_flops()

    @torch.compile(backend="eager")
    def beside_a_graph(x):
        return eval("model(x)", {"model": model, "x": x + 1}) if x.sum() else x

    with PASSING_ON:
        scripts = torch.jit.trace(model, x), torch.jit.script(model)
    others = torch.vmap(model), torch.inference_mode()(model), lambda x: model(x.as_subclass(Tagged))
    for function in (callers := (*scripts, *others, counted, beside_a_graph)):
        agrees(function, x)
    with ThreadPoolExecutor(4) as threads:
        assert all(map(model(x).equal, threads.map(model, [x] * 8)))
    assert ran() == {"forward": len(callers) + 9}


def test_second_derivatives(enabled):
    def penalty(model, x):
        with torch.enable_grad():
            (dx,) = torch.autograd.grad(model(x.requires_grad_()).sin().sum(), x, create_graph=True)
            return torch.autograd.grad(dx.square().sum(), [x, *model.parameters()])

    agrees(penalty, conv().to(enabled.device), enabled.randn(), tolerance=1e-3)
    assert set(ran()) == {"forward", "dgrad", "wgrad"}


def test_what_has_no_kernel_is_pytorchs_and_says_why(enabled):
    model, x = conv().to(enabled.device), enabled.randn()
    agrees(step, model, x[:0])
    with left_to_pytorch("cudnn.enabled is off"), torch.backends.cudnn.flags(enabled=False):
        agrees(step, model, x)
    with left_to_pytorch("no kernels for torch.float64") as told:
        for _ in range(2):
            agrees(step, model.double(), x.double())
    assert len(told) == 1
    assert sorted(ran().values()) == [1] * 6 + [2] * 3


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
def test_a_trace_keeps_its_demand_for_determinism(enabled):
    model, x = conv().to(enabled.device), enabled.randn()
    with PASSING_ON, torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        traced = torch.jit.trace(model, x)
    with left_to_pytorch("traced under stricter settings"):
        agrees(traced, x)
    before = ran().get("forward", 0)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        model(x)  # it passes the trace's arguments, and is ours all the same
    assert ran()["forward"] == before + 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: functional.conv2d(x[:, :3], w),
        lambda x, w: functional.conv2d(x[..., :2], w),
        lambda x, w: functional.conv2d(x, w, x[0, 0, 0]),
        lambda x, w: functional.conv2d(x, w.half()),
        lambda x, w: functional.conv2d(x, w, stride=(1, 1, 1)),
        lambda x, w: functional.conv_transpose2d(x, w, output_padding=(0, 1)),
        lambda x, w: nn.grad.conv2d_input(x.shape, w, x[:, :3]),
    ],
)
def test_bad_calls_get_pytorchs_errors(enabled, call):
    x, weight = enabled.randn(), enabled.randn(4, 4, 3, 3)
    with PASSING_ON, pytest.raises(RuntimeError) as expected:
        call(x, weight)
    with pytest.raises(RuntimeError) as got:
        call(x, weight)
    assert str(got.value) == str(expected.value)
    assert not ran()


def test_the_faster_runs_and_a_later_process_knows_which(enabled, monkeypatch, tmp_path):
    def times_us(owner, use):
        timed.append(use.name)
        with PASSING_ON, torch.no_grad():
            for each in contest.rivals(owner, use):
                each()
        assert enabled.device == "cpu" or all(time > 0 for time in TIMES_US(owner, use))
        return [2, 1] if "dgrad" in use.name else [1, 2]

    timed, model = [], conv().to(enabled.device)
    monkeypatch.setattr(contest, "times_us", times_us)
    monkeypatch.delattr(contest, "_captured")  # a capture would disturb the user's other threads
    monkeypatch.setattr("convtune._core.cache_folder", lambda: tmp_path)
    for _ in range(2):
        convtune.enable(**enabled.options)
        agrees(step, model, enabled.randn())
        assert ran() == {"forward": 1, ("dgrad", "PyTorch is faster"): 1, "wgrad": 1}
        assert len(timed) == 3
    for rows in (400, 401):
        model(enabled.randn(2, 4, rows, 6))
    assert len(timed) == 4


@pytest.mark.parametrize(
    ("options", "why", "attempts"),
    [
        ({"variant": "nonesuch"}, "the tuner cannot start: .*no variant matches", 1),
        ({"variant": "depthwise.*"}, "it could not be tuned: .*no candidate", 2),
        ({"db": "file/model.db"}, "it could not be tuned: cannot write beside", 0),
    ],
)
def test_if_tuning_cannot_run_pytorch_does_with_one_warning(
    enabled, monkeypatch, tmp_path, options, why, attempts
):
    (tmp_path / "file").touch()
    asked, tune = [], _tuner.Tuner.tune
    monkeypatch.setattr(_tuner.Tuner, "tune", lambda *given: asked.append(given) or tune(*given))
    convtune.enable(**enabled.options | options)
    with left_to_pytorch(why) as told:
        for channels, rows in ((4, 6), (4, 7), (3, 6)):
            agrees(conv(channels).to(enabled.device), enabled.randn(2, channels, rows, 6))
    assert (len(told), len(asked), [*ran().values()]) == (1, attempts, [3])


def test_bad_options_are_refused_at_once_and_change_nothing(enabled, tmp_path):
    (notes := tmp_path / "notes.db").write_text("my notes\n")
    bad = {
        "db": notes,
        "device": "cpu",
        "cache": "warm",
        "max_candidates": 0,
        "variant": 3,
        "kernel": "no.cu",
    }
    for name, value in (*bad.items(), ("max_candidates", True)):
        with pytest.raises(convtune.InputError, match=str(value)):
            convtune.enable(**enabled.options | {name: value})
    agrees(conv().to(enabled.device), enabled.randn())
    assert (notes.read_text(), ran()) == ("my notes\n", {"forward": 1})


def test_the_cache_folder_may_be_deleted_at_any_time(enabled, monkeypatch, tmp_path):
    monkeypatch.setattr("convtune._core.cache_folder", lambda: tmp_path / "cache")
    convtune.enable(**enabled.options | {"db": None})
    for channels in (4, 3):
        agrees(conv(channels).to(enabled.device), enabled.randn(2, channels, 5, 6))
        assert len(convtune.query(db=tmp_path / "cache" / "convtune.db")) == 1
        shutil.rmtree(tmp_path / "cache")
    assert ran() == {"forward": 2}


def test_an_interrupted_search_is_taken_up_at_the_next_call(enabled, monkeypatch):
    def interrupt(text, **_):
        if text:
            raise KeyboardInterrupt

    convtune.enable(**enabled.options | {"db": "own.db"})
    model, x = conv().to(enabled.device), enabled.randn()
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patches.setattr(_tuner, "print", interrupt, raising=False)
        model(x)
    agrees(model, x)
    assert ran() == {"forward": 1}


def test_ranks_tune_a_layer_once_and_a_later_process_tunes_nothing(rig, tmp_path):
    def start(db, ranks):
        program = f"""
            import sys, torch, convtune
            convtune.enable(**{rig.options | {"db": db}})
            torch.nn.Conv2d(4, 4, 3, padding=1).to("{rig.device}")(torch.ones(2, 4, 5, 6).to("{rig.device}"))
            assert convtune.stats()
            assert "torch._dynamo" not in sys.modules  # which takes seconds
        """
        command = [sys.executable, "-W", "error:convtune", "-c", textwrap.dedent(program)]
        children = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(ranks)]
        said = "".join(child.communicate()[1] for child in children)
        assert not any(child.returncode for child in children), said
        return said

    assert start("job.db", 2).count("convtune: tuning each new layer once, into") == 1
    stored = trials(tmp_path / "job.db")
    assert (start("job.db", 1), trials(tmp_path / "job.db")) == ("", stored)


def test_a_thread_may_outlive_the_main_one(rig):
    program = f"""
        import threading, torch, convtune
        from convtune import stats
        def serve():
            threading.main_thread().join()
            layer(torch.ones(2, 4, 5, 6).to("{rig.device}"))
            print(len(stats()))
        layer = torch.nn.Conv2d(4, 4, 3, padding=1).to("{rig.device}")
        convtune.enable(**{rig.options | {"db": "own.db"}})
        threading.Thread(target=serve).start()
    """
    if (3, 12) <= sys.version_info < (3, 12, 3):
        pytest.skip("this Python starts no thread once the main one has ended")
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], text=True) == "1\n"


def test_a_compiled_graph_tunes_each_size_if_asked(enabled):
    convtune.enable(**enabled.options | {"db": "own.db"}, each_size=True)
    compiled = torch.compile(conv().to(enabled.device), dynamic=False)
    for rows in (5, 7):
        compiled(enabled.randn(2, 4, rows, 6))
    assert {each.spec.split()[3] for each in convtune.query(db="own.db")} >= {"in=5x6", "in=7x6"}


def test_optimize_compares_with_pytorch_itself(enabled):
    plain, ours = enabled.pair()
    assert not ran()
    x = enabled.randn()
    torch.testing.assert_close(ours(x), plain(x), rtol=1e-4, atol=1e-4)
    assert ran() == {"forward": 1}


def test_compiled_inference_gets_the_fusions_until_it_is_disabled(enabled):
    model, x = Block().to(enabled.device).eval(), enabled.randn()
    with PASSING_ON:
        expected, compiled = model(x), torch.compile(model)
    torch.testing.assert_close(compiled(x), expected, rtol=1e-4, atol=1e-4, check_stride=True)
    (layer,) = (each for each in convtune.stats() if each.model == "enable")
    assert (layer.name, layer.kernels, layer.uncaptured) == ("conv", {"naive": 1}, 0)
    convtune.disable()
    torch.testing.assert_close(compiled(x), expected, rtol=1e-4, atol=1e-4)
    assert ran() == {"forward": 1}


def test_a_compiled_training_step(enabled):
    model, x = conv().to(enabled.device), enabled.randn()
    with PASSING_ON, torch.autograd.set_multithreading_enabled(False):
        expected = step(model, x)
    torch.testing.assert_close(step(torch.compile(model), x), expected, rtol=1e-4, atol=1e-4)
    assert ran() == {"forward": 1, "dgrad": 1, "wgrad": 1}


def test_it_can_take_the_place_of_cudas_kernels_without_a_word(rig, recwarn, monkeypatch):
    def kernels():
        return [torch._C._dispatch_dump(f"aten::{op}") for op in ("_convolution", "convolution_backward")]

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    before = kernels()
    convtune.enable("model.db")
    during = kernels()
    convtune.disable()
    assert all("overrides.py" in each for each in during)
    assert (kernels(), [*recwarn]) == (before, [])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.warns(RuntimeWarning, match="sees no GPU"):
        convtune.enable("model.db")
    convtune.disable()


def test_a_cuda_graph_sees_new_weights_and_outlives_it(gpu, enabled):
    model, x = conv().cuda(), gpu.randn()
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(model).requires_grad_(False), (x.clone(),))
    with left_to_pytorch("during a capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        model(x[:1])
    convtune.disable()
    for each in (model, graphed):
        each.weight.data.mul_(-2)
    torch.testing.assert_close(graphed(x), model(x), rtol=1e-4, atol=1e-4)
    assert ran()["forward"] > 0


def test_tf32_only_where_it_is_allowed(gpu, enabled):
    convtune.enable("own.db")
    model, x = nn.Conv2d(64, 64, 3).cuda(), gpu.randn(2, 64, 16, 16)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        agrees(model, x, tolerance=1e-2)
    agrees(model, x, tolerance=1e-5)
    assert [" dtype=tf32" in each.spec for each in convtune.query(db="own.db")].count(True) == 1
    assert ran() == {"forward": 2}
