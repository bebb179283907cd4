"""The shape of the Rust source: files import downward only, and the library spells no flags."""

import re
from graphlib import CycleError, TopologicalSorter

import pytest
from support import ROOT

CRATES = {path.parent: path for path in [*ROOT.glob("crates/*/src/lib.rs"), ROOT / "crates/cli/lib.rs"]}


def code_of(path):
    """The file without its comments and its tests."""
    return re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]\nmod tests")[0])


def expanded(path):
    """The plain paths that one with braces stands for."""
    if inner := re.search(r"((?:\w+::)*)\{([^{}]*)\}", path):
        items = [item.strip() for item in inner[2].split(",") if item.strip()]
        joined = ",".join(inner[1] + item for item in items)
        return expanded(path[: inner.start()] + joined + path[inner.end() :])
    return path.split(",")


def imports(folder):
    """For each file of a crate, the other files that it names."""
    files = {}
    for path in folder.rglob("*.rs"):
        parts = path.relative_to(folder).with_suffix("").parts
        if parts[-1] not in ("main", "tests"):
            files[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = path
    graph = {}
    for module, path in files.items():
        code, graph[path] = code_of(path), set()
        named = [name for used in re.findall(r"\buse ([^;]+);", code) for name in expanded(used)]
        named += re.findall(r"(?<![$\w])\w+(?:::\w+)+", re.sub(r"\buse [^;]+;|pub\(in [^)]*\)", "", code))
        for name in named:
            parts, target = name.split()[0].split("::"), module
            if parts[0] not in ("crate", "self", "super") and (*module, parts[0]) not in files:
                continue
            for part in parts:
                moved = {"crate": (), "self": target, "super": target[:-1]}.get(part, (*target, part))
                if moved not in files:
                    break
                target = moved
            graph[path] |= {files[target]} - {path}
    return graph


@pytest.mark.parametrize("folder", CRATES, ids=lambda folder: str(folder.relative_to(ROOT)))
def test_no_files_import_one_another_in_a_ring(folder):
    try:
        TopologicalSorter(imports(folder)).prepare()
    except CycleError as error:
        pytest.fail(" <- ".join(str(path.relative_to(folder)) for path in error.args[1]))


def test_the_library_spells_no_flags():
    """The flags that PLINK's reader spells are those of PLINK's own commands."""
    converting = {ROOT / f"crates/reader/src/format/genotypes/{name}.rs" for name in ("mod", "fileset")}
    for path in set(ROOT.glob("crates/*/src/**/*.rs")) - converting:
        assert not re.findall(r"(?<!var\()--[a-z][\w-]+|[ \"]-[ko]\b", code_of(path)), path
