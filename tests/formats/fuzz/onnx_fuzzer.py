"""The ONNX importer must refuse any bytes with an InputError, or give layers whose specs are well formed.

onnx_fuzzer.py CORPUS [LIBFUZZER FLAGS]   fuzzes it with Atheris; scripts/fuzz does this
onnx_fuzzer.py --seeded COUNT              tries seeded mutations, and counts those imported and refused
"""

import importlib
import random
import re
import sys
import tempfile
from pathlib import Path

import onnx
import onnx.parser
import onnx.reference
from google.protobuf.message import DecodeError, Message

ROOT = Path(__file__).resolve().parents[3]
NUMBER = r"[-+.e\d]+"
WORD = r"b?f\d\d|[iu]8|e4m3|i32|nchw|nhwc|item|channel"
KEY = rf"[a-z_]+=(-?\d+([x:]-?\d+)*|{WORD})|(in_)?act=[a-z6_]+(:{NUMBER})?"
SPEC = re.compile(rf"((de)?conv|norm_stats)( ({KEY}|(epsilon|residual_factor)={NUMBER}))+")
# --shape, --dim, and whether --batch is given.
FLAGS = [
    ([], [], True),
    ([], ["length=7", "steps=3,4"], True),
    ([], ["batch=2"], False),
    (["x=3x2x9"], [], False),
]
NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 3, 4, 7, 10, 11, 16, 64, 2**31 - 1]


def samples():
    paths = sorted((ROOT / "tests/formats/samples/onnx").iterdir())
    return [onnx.parser.parse_model(path.read_text()).SerializeToString() for path in paths]


def slots(message):
    """Each value in the message, as its owner, its field's name, its index in a list or None, and itself."""
    for field, value in message.ListFields():
        is_single = isinstance(value, Message | str | bytes | int | float)
        for index, item in [(None, value)] if is_single else enumerate(value):
            yield message, field.name, index, item
            if isinstance(item, Message):
                yield from slots(item)


def mutate_field(data, choose):
    """Keeps the protobuf whole, as few changes to its bytes do, so that the damage reaches the importer."""
    model = onnx.ModelProto.FromString(data)
    everything = list(slots(model))
    owner, name, index, value = choose(everything)
    if isinstance(value, int | float):
        new = choose(NUMBERS)
    else:
        new = choose(
            [item for _, other, _, item in everything if other == name and type(item) is type(value)]
        )
    if choose(range(5)) == 0 or (isinstance(value, Message) and index is None):
        owner.ClearField(name) if index is None else getattr(owner, name).pop(index)
    elif index is None:
        setattr(owner, name, new)
    elif isinstance(value, Message) or choose(range(4)) == 0:
        getattr(owner, name).insert(index, new)
    else:
        getattr(owner, name)[index] = new
    return model.SerializeToString()


def mutate(data, seed):
    try:
        return mutate_field(data, random.Random(seed).choice)
    except (
        DecodeError,
        IndexError,
        ValueError,
    ):  # not a model, an empty one, or a value that its field refuses
        return data


class Importer:
    def __init__(self, folder):
        sys.path[:0] = str(ROOT / "formats/onnx_importer"), str(ROOT / "ops")
        self.module = importlib.import_module("model")
        self.path = Path(folder) / "model.onnx"

    def accepts(self, data):
        self.path.write_bytes(data)
        return any([self.accepts_with(*flags) for flags in FLAGS])  # noqa: C419 (each must run)

    def accepts_with(self, shapes, dims, any_batch):
        try:
            found = self.module.import_model(str(self.path), shapes, dims, any_batch)
        except self.module.InputError:
            return False
        for layer in found.layers:
            assert SPEC.fullmatch(layer.spec), layer.spec
        return True


def run_seeded(folder, count):
    importer, originals = Importer(folder), samples()
    assert all(map(importer.accepts, originals))
    accepted = 0
    for seed in range(count):
        data = originals[seed % len(originals)]
        for step in range(1 + seed % 4):
            data = mutate(data, 4 * seed + step)
        accepted += importer.accepts(data)
    print(accepted, count - accepted)


def run_atheris(folder, corpus):
    import atheris

    def mutator(data, most_bytes, seed):
        return (atheris.Mutate(data, most_bytes) if seed % 4 == 0 else mutate(data, seed))[:most_bytes]

    def test_one_input(data):
        importer.accepts(data)

    for number, data in enumerate(samples()):
        (corpus / f"sample{number}").write_bytes(data)
    with atheris.instrument_imports():
        importer = Importer(folder)
    atheris.Setup(sys.argv, test_one_input, custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1] == "--seeded":
            run_seeded(scratch, int(sys.argv[2]))
        else:
            run_atheris(scratch, Path(sys.argv[1]))
