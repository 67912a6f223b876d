"""Every use of the names in released_names.py keeps working."""

import inspect
import re

import pytest
import released_names

import convtune


def parameters_of(function):
    if hasattr(function, "__nb_signature__"):
        ((text, _, defaults),) = function.__nb_signature__
        # nanobind writes a default as a backslash and its index.
        text = re.sub(r"\\(\d+)", r"defaults[\1]", text).replace("(self, /)", "(self)")
        scope = {"defaults": defaults}
        exec(f"from __future__ import annotations\n{text}: ...", scope)
        function = scope[function.__name__]
    found = inspect.signature(function).parameters.values()
    return [parameter.replace(annotation=parameter.empty) for parameter in found]


def check_function(released, actual):
    before, now = parameters_of(released), parameters_of(actual)
    positional = [parameter for parameter in before if parameter.kind != parameter.KEYWORD_ONLY]
    assert now[: len(positional)] == positional
    if now and now[-1].kind == now[-1].VAR_KEYWORD and now[-1] not in before:
        # It takes the keywords that None leaves out; test_dispatcher.py passes each.
        now[-1:] = [each for each in before if each.kind == each.KEYWORD_ONLY and each.default is None]
    assert [parameter for parameter in before if parameter not in now] == []
    assert [new for new in now if new not in before and new.default is new.empty] == []


def check_class(released, actual):
    assert {base.__name__ for base in released.__mro__} <= {base.__name__ for base in actual.__mro__}
    for name, member in vars(released).items():
        if member is ...:
            assert name in inspect.get_annotations(actual) or isinstance(getattr(actual, name), property)
        elif inspect.isfunction(member):
            check_function(member, getattr(actual, name))


@pytest.mark.parametrize("name", [name for name in vars(released_names) if name[0].isalpha()])
def test_a_released_name_takes_what_it_took(name):
    if name in ("layers", "optimize"):
        pytest.importorskip("torch")
    else:
        assert name in convtune.__all__
    released = getattr(released_names, name)
    (check_class if inspect.isclass(released) else check_function)(released, getattr(convtune, name))
