"""scripts/check_includes.py, on small made-up trees."""

import subprocess
import sys

import pytest
from harness.programs import ROOT


@pytest.fixture
def check(tmp_path):
    """Writes the files, and gives the lines that the script prints about them."""

    def run(files, *folders):
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        command = [sys.executable, ROOT / "scripts/check_includes.py", *folders]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (1 if result.stdout else 0, "")
        return result.stdout.splitlines()

    return run


def include(*paths):
    return "".join(f'#include "{path}"\n' for path in paths)


def function(name, body=""):
    return f"void {name}(void)\n{{\n    {body}\n}}\n"


CIRCLE = {
    "gpu/a.h": "",
    "gpu/a.cu": include("gpu/a.h", "gpu/b.h"),
    "gpu/b.h": include("c.cuh"),
    "gpu/c.cuh": include("gpu/a.h"),
}


def test_a_circle_is_named_once_with_its_includes(check):
    assert check(CIRCLE) == [
        "circle: gpu/a -> gpu/b -> gpu/c -> gpu/a",
        "    gpu/a.cu includes gpu/b.h",
        "    gpu/b.h includes gpu/c.cuh",
        "    gpu/c.cuh includes gpu/a.h",
    ]
    assert check({"gpu/c.cuh": ""}) == []


@pytest.mark.parametrize(
    ("declaration", "definition"),
    [
        ("void work(void);\n", function("work")),
        ("void work(int a,\n          ...) BFLY_PRINTF(2);\n", function("work")),
        ("extern const kind rest, work[];\n", "const kind work[] = {0};\n"),
    ],
)
def test_a_source_without_a_header_joins_the_one_that_declares_it(check, declaration, definition):
    files = {
        "proto/shared.h": declaration,
        "proto/part.c": include("proto/shared.h", "proto/helper.h") + definition,
        "proto/helper.h": include("proto/shared.h"),
    }
    assert check(files)[0] == "circle: proto/helper -> proto/shared -> proto/helper"
    assert check({"proto/shared.h": ""}) == []


def test_sources_of_one_module_may_call_each_other(check):
    files = {
        "proto/shared.h": "void one(void);\nvoid two(void);\n",
        "proto/first.c": include("proto/shared.h") + function("one", "two();"),
        "proto/second.c": include("proto/shared.h") + function("two", "one();"),
    }
    assert check(files) == []


def test_a_declaration_in_another_modules_header_hides_nothing(check):
    files = {
        "proto/low.h": "void high(void);\n",
        "proto/low.c": include("proto/low.h") + function("low", "high();"),
        "proto/high.h": include("proto/low.h"),
        "proto/high.c": include("proto/high.h") + function("high"),
    }
    assert "    proto/low.c uses high of proto/high.c" in check(files)


@pytest.mark.parametrize(
    ("body", "is_circle"),
    [("one();", True), ("/* one(); */", False), ('puts("one");', False), ("a->one(b.one);", False)],
)
def test_a_public_header_hides_nothing(check, body, is_circle):
    files = {
        "client/lib/public/bfly/bfly.h": "BFLY_API void one(void);\nBFLY_API void two(void);\n",
        "client/lib/first.c": "#include <bfly/bfly.h>\n" + function("one", "two();"),
        "client/lib/second.c": "#include <bfly/bfly.h>\n" + function("two", body),
    }
    assert bool(check(files)) == is_circle


def test_programs_may_reuse_names(check):
    files = {
        "bench/first.c": function("one", "int two;"),
        "bench/second.c": function("two", "int one;"),
    }
    assert check(files) == []


@pytest.mark.parametrize(
    ("folder", "used", "is_allowed"),
    [
        ("core/engine", "core/cpu", True),
        ("core/engine", "core/fftw", False),
        ("core/engine", "proto", False),
        ("core/base", "core/basement", False),
        ("client/lib", "core/stages", True),
        ("client/lib", "core/engine", False),
        ("client/engine", "core/train", False),
        ("daemon", "client/lib", False),
        ("daemon", "tests/unit", False),
    ],
)
def test_layers(check, folder, used, is_allowed):
    faults = check({f"{folder}/sub/a.c": include(f"{used}/b.h"), f"{used}/b.h": ""}, folder)
    fault = f"{folder}/sub/a.c includes {used}/b.h, which {folder} may not use"
    assert faults == ([] if is_allowed else [fault])


def test_a_new_folder_needs_a_row(check):
    assert check({"core/new/a.h": ""}) == [
        "core/new/a.h is in no layer: give its folder a row in LAYERS"
    ]


def test_only_the_named_folders_are_checked(check):
    assert check({**CIRCLE, "proto/d.h": ""}, "proto/") == []
    assert check({}, "gpu")[0].startswith("circle")
    assert check({}, "porto") == ["porto has no sources to check"]
