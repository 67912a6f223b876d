"""The type stubs say what the compiled module does."""

import ast
from pathlib import Path

import convtune
from convtune import _core

STUB = ast.parse(Path(convtune.__file__).with_name("_core.pyi").read_text())


def declared(scope):
    names = {node.target.id: node for node in scope.body if isinstance(node, ast.AnnAssign)}
    for node in scope.body:
        is_definition = isinstance(node, ast.ClassDef | ast.FunctionDef)
        if is_definition and "type_check_only" not in map(ast.unparse, node.decorator_list):
            names[node.name] = node
    return names


def parameters(arguments, value_of):
    """How a function is called: its names and defaults, and the count of unnamed parameters."""
    named = [argument.arg for argument in arguments.args if argument.arg != "self"]
    unnamed = [argument for argument in arguments.posonlyargs if argument.arg != "self"]
    defaults = [value_of(node) for node in arguments.defaults + arguments.kw_defaults]
    return len(unnamed), named, [argument.arg for argument in arguments.kwonlyargs], defaults


def bound_parameters(function):
    ((text, _, values),) = function.__nb_signature__
    # nanobind writes a default as a backslash and its index.
    (definition,) = ast.parse(text.replace("\\", "") + ": ...").body
    return parameters(definition.args, lambda node: values[node.value] if node.value is not None else None)


def compare(scope, actual):
    names = declared(scope)
    dunders = {name for name in vars(actual) if name.startswith("__")} - names.keys()
    assert names.keys() == vars(actual).keys() - dunders
    for name, node in names.items():
        member = vars(actual)[name]
        if isinstance(node, ast.ClassDef):
            bases = [base.__name__ for base in member.__bases__ if base is not object]
            assert list(map(ast.unparse, node.bases)) == bases
            compare(node, member)
        elif isinstance(node, ast.FunctionDef) and node.decorator_list:
            assert isinstance(member, property), name
        elif isinstance(node, ast.FunctionDef):
            assert parameters(node.args, ast.literal_eval) == bound_parameters(member), name


def test_the_stub_has_the_modules_names_parameters_and_defaults():
    compare(STUB, _core)


def test_every_class_of_the_module_is_public_or_named_as_private():
    classes = {name for name, value in vars(_core).items() if isinstance(value, type)}
    assert {name for name in classes if not name.startswith("_")} <= set(convtune.__all__)
