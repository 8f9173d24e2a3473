"""Operations on the daemon itself and on its models."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ._errors import ConflictError
from ._inputs import read_checkpoint
from ._link import Steps
from ._messages import as_dict, pb, word_for
from ._records import Model, model_from
from ._session import Session


def ping(session: Session) -> Steps[None]:
    """Connects if need be, and keeps an idle connection and its streams open."""
    yield from session.ask(pb.Request(ping={}))
    for link in list(session.regions):
        if link.wire.going_away:
            link.send(pb.Request(ping={}))


def status(session: Session) -> Steps[dict[str, Any]]:
    """The fields of the daemon's Report, and its `metrics` in Prometheus's text format."""
    call = yield from session.ask(pb.Request(status={}))
    report = as_dict(call.reply.report)
    requests = {word_for("Status", code): count for code, count in enumerate(report["requests"])}
    return report | {"requests": requests, "metrics": call.payload.tobytes().decode()}


def reload(session: Session) -> Steps[None]:
    """Has the daemon read its configuration and keys again. If they are wrong, nothing changes."""
    yield from session.ask(pb.Request(ping={}))  # which settles whether it is a private one
    if session.target.private:
        raise ConflictError("reload is about a running daemon, and this client has a private one")
    yield from session.change(pb.Request(reload={}))


def models(session: Session, name: str = "") -> Steps[list[Model]]:
    """Every version of one name, or of all."""
    found: list[Model] = []
    body = pb.ListModels(name=name)
    while True:
        page = (yield from session.ask(pb.Request(list_models=body))).reply.model_list
        found += map(model_from, page.versions)
        if not page.more:
            return found
        body.after_name, body.after_version = found[-1].name, found[-1].version


def show_model(session: Session, model: str | Model) -> Steps[dict[str, Any]]:
    """A version's fields, with its front end, kernel, errors and training record."""
    call = yield from session.ask(pb.Request(show_model={"model": str(model)}))
    report = call.reply.model_report
    training = json.loads(call.payload.tobytes() or "null")
    return as_dict(report) | asdict(model_from(report.version)) | {"training": training}


def export_model(session: Session, model: str | Model) -> Steps[bytes]:
    """A version's checkpoint, in the safetensors format."""
    call = yield from session.ask(pb.Request(export_model={"model": str(model)}))
    return call.payload.tobytes()


def import_model(
    session: Session,
    checkpoint: bytes | str | os.PathLike[str],
    *,
    name: str,
    activate: bool = True,
    force: bool = False,
) -> Steps[Model]:
    """Stores a safetensors file, or its bytes, as the next version of `name`."""
    data = read_checkpoint(checkpoint) if isinstance(checkpoint, str | os.PathLike) else checkpoint
    body = pb.ImportModel(name=name, no_activate=not activate, force=force)
    call = yield from session.change(pb.Request(import_model=body), [memoryview(data)])
    return model_from(call.reply.model)


def _model_change(name: str, summary: str) -> Callable[[Session, str | Model], Steps[Model]]:
    def operation(session: Session, model: str | Model) -> Steps[Model]:
        call = yield from session.change(pb.Request(**{name: {"model": str(model)}}))
        return model_from(call.reply.model)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = summary
    return operation


activate_model = _model_change("activate_model", "Makes NAME@VERSION the active version.")
rollback_model = _model_change(
    "rollback_model", "Returns NAME to the version that was active before."
)
pin_model = _model_change("pin_model", "Protects a version from deletion.")
unpin_model = _model_change("unpin_model", "Lets a version be deleted again.")
delete_model = _model_change("delete_model", "Deletes NAME@VERSION, or every version of NAME.")
