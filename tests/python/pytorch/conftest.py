import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(scope="session")
def db(tmp_path_factory):
    return tmp_path_factory.mktemp("pytorch") / "shared.db"


@pytest.fixture
def rig(device, db, monkeypatch):
    """The plain kernel would lose to PyTorch's, so nothing is timed."""
    from support import Rig

    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU that PyTorch can use")
    monkeypatch.setattr("convtune.pytorch.contest.times_us", lambda *_: None)
    monkeypatch.setattr("convtune.pytorch.optimizing.strategy.can_be_timed", lambda _: False)
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield Rig(device, db)


@pytest.fixture
def gpu(rig):
    if rig.device != "cuda":
        pytest.skip("needs a GPU")
    return rig


@pytest.fixture
def enabled(rig):
    import convtune

    convtune.enable(**rig.options)
    yield rig
    convtune.disable()
