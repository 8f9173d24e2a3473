"""Programs that were written for a release of the package keep working."""

import dataclasses
import inspect

import bfly
from harness.released import assert_kept


def parameters_of(label, function):
    """A required parameter is part of one fact, so that adding another is noticed too."""
    required = []
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        place = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f" at {index}"
        if each.kind == each.VAR_KEYWORD:
            yield f"{label} takes any keyword"
        elif each.default is not each.empty:
            yield f"{label} takes {each.name}={each.default!r}{place}"
        elif each.name not in ("self", "session"):
            required.append(each.name + place)
    yield f"{label}({', '.join(required)})"


def facts_about(name, value):
    if inspect.isfunction(value):
        yield from parameters_of(name, value)
    elif issubclass(value, Exception):
        yield from (f"{name} derives from {base.__name__}" for base in value.__bases__)
    elif value is bfly.Chunk:
        yield from parameters_of(name, value)
    elif dataclasses.is_dataclass(value):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
    # test_python_concurrency.py ties the asyncio classes to these.
    elif value in (bfly.Client, bfly.Stream, bfly.Extractor, bfly.ExtractorStream):
        for member, each in inspect.getmembers(value):
            if member[0] != "_" and inspect.isfunction(each):
                yield from parameters_of(f"{name}.{member}", each)
            elif member[0] != "_":
                yield f"{name}.{member}"


def test_public_names_and_signatures():
    assert sorted(name for name in dir(bfly) if name[0] != "_") == bfly.__all__
    facts = [fact for name in bfly.__all__ for fact in facts_about(name, getattr(bfly, name))]
    assert_kept("python", [*bfly.__all__, *facts, *parameters_of("Client", bfly.Client)])
