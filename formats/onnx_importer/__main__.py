"""Prints the convolutions of an ONNX model for formats/onnx/reader.cpp, which carries and runs this folder.

Each line is a record with tabs between its fields: `layer NAME SPEC`, `skipped WHAT COUNT` or `warning TEXT`.
"""

import argparse
import sys

BAD_INPUT = 2
PACKAGE_MISSING = 3


def print_record(*fields: object) -> None:
    print("\t".join(" ".join(str(field).replace("\0", " ").split()) for field in fields))


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model")
    parser.add_argument("--shape", action="append", default=[])
    parser.add_argument("--dim", action="append", default=[])
    parser.add_argument("--any-batch", action="store_true")
    parser.add_argument("--chains", help="the layout that they will have")
    parser.add_argument("--version", action="store_true")
    arguments = parser.parse_args()

    try:
        import onnx.inliner  # the newest part of the package that we need
    except ImportError as error:
        print(error, file=sys.stderr)
        return PACKAGE_MISSING
    if arguments.version:
        print(onnx.__version__)
        return 0

    from model import import_model
    from sizes import InputError

    try:
        found = import_model(
            arguments.model, arguments.shape, arguments.dim, arguments.any_batch, arguments.chains
        )
    except InputError as error:
        print(error, file=sys.stderr)
        return BAD_INPUT
    for layer in found.layers:
        print_record("layer", layer.name, layer.spec)
    for what, count in found.skipped.items():
        print_record("skipped", what, count)
    for warning in found.warnings:
        print_record("warning", warning)
    return 0


if __name__ == "__main__":
    sys.exit(main())
