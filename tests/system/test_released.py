"""Programs and scripts that were written for a release keep working."""

import json
import re
import runpy
import subprocess

import pytest
from harness.checkpoints import checkpoint
from harness.programs import BFLYD, ROOT, bfly_path
from harness.released import assert_kept

INCLUDES = [ROOT / "client/lib/public", ROOT / "client/engine/public", ROOT / "core/base/public"]
FIXTURES = ROOT / "tests/fixtures"


def public_declarations():
    """The fields of each structure, as (name, declaration), and the enumerators."""
    text = "".join(path.read_text() for folder in INCLUDES for path in folder.glob("bfly/*.h"))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    structures = {}
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", text, re.DOTALL):
        lines = re.findall(r"(\w[\w *]*[ *])((?:[\w\[\]]+, )*[\w\[\]]+);", body)
        assert len(lines) == body.count(";")
        structures[name] = [
            (each.partition("[")[0], kind + each)
            for kind, declarators in lines
            for each in declarators.split(", ")
        ]
    return structures, re.findall(r"^ +(BFLY_\w+) =", text, re.MULTILINE)


def test_the_librarys_layouts_constants_and_functions(tmp_path):
    structures, constants = public_declarations()
    facts = [(f"{name} = %zu", f"(size_t){name}") for name in constants]
    fixed = ("bfly_chunk", "bfly_error", "bfly_engine_clip", "bfly_engine_shape")
    facts += [(f"sizeof {name} = %zu", f"sizeof({name})") for name in fixed]
    checks = []
    for name, fields in structures.items():
        facts += [(f"{name} at %03zu: {text}", f"offsetof({name}, {key})") for key, text in fields]
        if fields[0][0] == "struct_size":
            end = f"offsetof({name}, {fields[-1][0]}) + sizeof (({name} *)0)->{fields[-1][0]}"
            checks.append(f'_Static_assert({end} == sizeof({name}), "{name} ends in padding");')
    assert len(checks) >= 4
    prints = [f'printf("{text}\\n", {value});' for text, value in facts]
    includes = [f"#include <{name}.h>" for name in ("bfly/bfly", "bfly/engine", "stdio")]
    source = [*includes, *checks, "int main(void) {", *prints]
    (tmp_path / "facts.c").write_text("\n".join([*source, "}"]))
    flags = ["-std=c11", "-aux-info", "prototypes", *(f"-I{folder}" for folder in INCLUDES)]
    subprocess.run(["gcc", *flags, "facts.c", "-o", "facts"], cwd=tmp_path, check=True)

    layouts = subprocess.check_output([tmp_path / "facts"], text=True).splitlines()
    functions = re.findall(
        r"(?:bfly|engine)\.h:.* extern (.*);", (tmp_path / "prototypes").read_text()
    )
    assert len(functions) > 40
    assert_kept("library", layouts + functions)


@pytest.mark.parametrize("compiler", ["gcc -xc -std=c99", "g++ -xc++ -std=c++11"])
@pytest.mark.parametrize("header", ["lib/public/bfly/bfly.h", "engine/public/bfly/engine.h"])
def test_the_headers_suit_older_c_and_cplusplus(compiler, header):
    flags = ["-fsyntax-only", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    flags += [f"-I{folder}" for folder in INCLUDES]
    subprocess.run([*compiler.split(), *flags, ROOT / "client" / header], check=True)


def test_commands_and_flags():
    read_help = runpy.run_path(ROOT / "docs/man/help_text.py")["read_help"]

    def flags_of(label, entries):
        for flag in entries:
            yield from (f"{label} {name}{' VALUE' * bool(flag.value)}" for name in flag.spellings)
            choices = [word for word in flag.value.split("|") if word.islower()]
            yield from (f"{flag.spellings[-1]} may be {word}" for word in choices)

    overview = read_help(str(bfly_path()))
    facts = [*flags_of("bfly", overview.flags), *flags_of("bflyd", read_help(str(BFLYD)).flags)]
    for command in overview.lists["Commands"]:
        entries = read_help(str(bfly_path()), *command.term.split()).flags
        own = [flag for flag in entries if flag not in overview.flags]
        facts += [f"bfly {command.term}", *flags_of(f"bfly {command.term}", own)]
    assert_kept("commands", facts)


def test_presets_keep_their_definitions(bfly):
    facts = []
    for preset in json.loads(bfly("presets", "--json").stdout):
        # Those that keep the input's rate have no hash of their own.
        values = (
            {"hash": preset["settings_hash"]} if preset["settings_hash"] else preset["settings"]
        )
        facts += [f"{preset['command']} {preset['name']}: {key}={values[key]}" for key in values]
    assert_kept("presets", facts)


def members(value, path):
    """The path and type of each value in a JSON document."""
    if isinstance(value, dict):
        return [fact for key, each in value.items() for fact in members(each, f"{path}.{key}")]
    if isinstance(value, list):
        return [fact for each in value for fact in members(each, f"{path}[]")]
    kind = {bool: "boolean", str: "string", int: "number", float: "number"}.get(type(value))
    return [f"{path}: {kind}"] if kind else []


def test_json_results(bfly, daemon, tmp_path):
    (tmp_path / "net.safetensors").write_bytes(checkpoint(1))
    (tmp_path / "clip.wav").symlink_to(FIXTURES / "clip-16000.wav")
    (tmp_path / "theirs.npy").symlink_to(FIXTURES / "kaldi.npy")
    runs = {
        "mel": "clip.wav --preset kaldi -o out.npy",
        "spectrum": "clip.wav -o corpus/",
        "peaks": "clip.wav",
        "diagnose": "clip.wav theirs.npy",
        "presets": "kaldi",
        "filters": "--preset kaldi --n-mels 2",
        "model import": "net.safetensors --name net",
        "model export": "net -o copy.safetensors",
        "model list": "",
        "model show": "net",
        "model eval": "net",
        "model push": f"net {daemon.address}",
        "status": "",
        "reload": "",
        "keygen": "-o key",
        "train fft": "--n-fft 4 --name learned --wait",
        "job list": "",
        "sweep": "--variants exact --max-size 64 --max-batch 1",
    }
    facts = []
    for command, words in runs.items():
        done = bfly(*command.split(), *words.split(), "--json", "--connect", daemon.address)
        facts += members(json.loads(done.stdout), f"{command} ")
    assert_kept("json", facts)
