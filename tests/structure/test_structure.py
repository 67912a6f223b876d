"""The repository keeps the shape that docs/architecture.md gives it."""

import ast
import functools
import graphlib
import itertools
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CPP = {".h", ".cpp", ".cc", ".cu", ".cuh"}
MOST_FILES = 25
OUTSIDE_THE_PRODUCT = ("tests", "examples", "scripts")


def table_of_folders(root):
    """Each folder in the order of the table, with those that its row names."""
    page = (root / "docs" / "architecture.md").read_text()
    table = {}
    for folder, uses in re.findall(r"^\| `(\w+)/` \|.*\|(.*)\|$", page, re.MULTILINE):
        table[folder] = set(table) if uses.strip() == "any" else set(re.findall(r"\w+", uses))
    return table


def files_in(root):
    folders = [*table_of_folders(root), *OUTSIDE_THE_PRODUCT]
    found = (path for folder in folders for path in (root / folder).rglob("*") if path.is_file())
    return sorted(path.relative_to(root) for path in found if "__pycache__" not in path.parts)


def included_by(path, text):
    for name in re.findall(r'^\s*#\s*include ["<](.+?)[">]', text, re.MULTILINE):
        yield [Path(name), path.parent / name, Path("runtime/include") / name]


def imported_by(path, text):
    def places(module, level):
        bases = [path.parents[level - 1]] if level else [path.parent, path.parent.parent, Path("python")]
        packages = [base.joinpath(*module.split(".")) for base in bases]
        return [place for each in packages for place in (each.with_suffix(".py"), each / "__init__.py")]

    for node in ast.walk(ast.parse(text)):
        for alias in getattr(node, "names", []):
            if isinstance(node, ast.Import):
                yield places(alias.name, 0)
            elif isinstance(node, ast.ImportFrom):
                as_module = places(f"{node.module or ''}.{alias.name}", node.level)
                stubs = [place.with_suffix(".pyi") for place in as_module]
                yield as_module + stubs + places(node.module or "", node.level)


@functools.cache
def uses_in(root):
    """Each pair of a file and one of the project's that it includes or imports."""
    files, pairs = set(files_in(root)), []
    for path in sorted(files):
        read = included_by if path.suffix in CPP else imported_by if path.suffix == ".py" else None
        for places in read(path, (root / path).read_text()) if read else []:
            pairs += [(path, place) for place in places if place in files][:1]
    return pairs


def circles_among(root, group_of):
    """The circles among the groups of files, each as the uses that close it."""
    graph, circles = defaultdict(dict), []
    for user, used in uses_in(root):
        if group_of(user) != group_of(used):
            graph[group_of(user)][group_of(used)] = f"{user} uses {used}"
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return circles
        except graphlib.CycleError as error:
            steps = itertools.pairwise(error.args[1])
            circles.append(", and ".join(graph[user].pop(used) for used, user in steps))


def uses_beyond_the_table(root):
    faults, allowed = [], {}
    for folder, named in table_of_folders(root).items():
        faults += [f"the row of {folder} names {other}, which is above it" for other in named - set(allowed)]
        allowed[folder] = {folder}.union(*(allowed.get(other, ()) for other in named))
    for user, used in uses_in(root):
        if user.parts[0] in allowed and used.parts[0] not in allowed[user.parts[0]]:
            faults.append(f"{user} uses {used}")
    return faults


def circles_of_folders(root):
    """A package's __init__.py stands above its folder and all below it."""
    return circles_among(root, lambda path: path if path.name == "__init__.py" else path.parent)


def circles_of_files(root):
    """A header and its source file count as one."""
    return circles_among(root, lambda path: path.with_suffix(".h") if path.suffix == ".cpp" else path)


def crowded_folders(root):
    counts = Counter(path.parent for path in files_in(root))
    return [f"{folder} has {count} files" for folder, count in counts.items() if count > MOST_FILES]


def libraries_without_a_row(root):
    folders = {path.parent.name for path in root.glob("*/CMakeLists.txt")}
    return sorted(folders - {*table_of_folders(root), *OUTSIDE_THE_PRODUCT})


RULES = [
    uses_beyond_the_table,
    circles_of_folders,
    circles_of_files,
    crowded_folders,
    libraries_without_a_row,
]


@pytest.mark.parametrize("rule", RULES)
def test_the_repository_keeps_the_rule(rule):
    faults = rule(ROOT)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("rule", "files"),
    [
        (uses_beyond_the_table, {"low/a.h": '#include "high/b.h"', "high/b.h": ""}),
        (
            circles_of_folders,
            {"low/a.h": '#include "low/sub/b.h"', "low/sub/b.h": "", "low/sub/c.h": '#include "low/a.h"'},
        ),
        (
            circles_of_files,
            {"low/a.h": "", "low/a.cpp": '#include "low/b.h"', "low/b.h": '#include "low/a.h"'},
        ),
        (
            circles_of_files,
            {"low/a.py": "from . import b", "low/b.py": "def late():\n    from .a import name"},
        ),
        (crowded_folders, {f"tests/{number}.py": "" for number in range(MOST_FILES + 1)}),
        (libraries_without_a_row, {"new/CMakeLists.txt": ""}),
    ],
)
def test_a_rule_finds_its_fault_and_no_other_rule_does(tmp_path, rule, files):
    table = {"docs/architecture.md": "| `low/` | a job | |\n| `high/` | another | low |\n"}
    for name, text in (table | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [each for each in RULES if each(tmp_path)] == [rule]
