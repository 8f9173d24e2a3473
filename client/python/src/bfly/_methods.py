"""The methods of both clients, listed once. Each client wraps them in its own way of waiting."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from numpy.typing import ArrayLike, DTypeLike

from . import _admin, _clips, _descriptions, _jobs, _merge, _rows
from ._inputs import Channel, ModelLike, Setting
from ._link import Steps, T
from ._records import Result
from ._session import BaseClient, Session

if TYPE_CHECKING:
    from ._asyncio import AsyncClient
    from ._blocking import Client

P = ParamSpec("P")
Later = Coroutine[Any, Any, T]
One_co = TypeVar("One_co", covariant=True)
Many_co = TypeVar("Many_co", covariant=True)


class ClipCall(Protocol[One_co, Many_co]):
    """The type of a client's mel, spectrum, welch, peaks and filter."""

    @overload
    def __call__(
        self,
        audio: list[Any] | tuple[Any, ...],
        *,
        rate: int,
        preset: str | None = None,
        model: ModelLike = None,
        device: str | None = None,
        channel_axis: int | None = None,
        channel: Channel = None,
        dtype: DTypeLike | None = None,
        deadline: float | None = None,
        **settings: Setting,
    ) -> Many_co: ...

    @overload
    def __call__(
        self,
        audio: ArrayLike,
        *,
        rate: int,
        preset: str | None = None,
        model: ModelLike = None,
        device: str | None = None,
        channel_axis: int | None = None,
        channel: Channel = None,
        dtype: DTypeLike | None = None,
        deadline: float | None = None,
        **settings: Setting,
    ) -> One_co: ...


class InverseCall(Protocol[One_co, Many_co]):
    """The type of a client's istft."""

    @overload
    def __call__(
        self,
        spectrum: list[Any] | tuple[Any, ...],
        *,
        rate: int,
        length: int | None = None,
        preset: str | None = None,
        model: ModelLike = None,
        device: str | None = None,
        channel_axis: int | None = None,
        channel: Channel = None,
        dtype: DTypeLike | None = None,
        deadline: float | None = None,
        **settings: Setting,
    ) -> Many_co: ...

    @overload
    def __call__(
        self,
        spectrum: ArrayLike,
        *,
        rate: int,
        length: int | None = None,
        preset: str | None = None,
        model: ModelLike = None,
        device: str | None = None,
        channel_axis: int | None = None,
        channel: Channel = None,
        dtype: DTypeLike | None = None,
        deadline: float | None = None,
        **settings: Setting,
    ) -> One_co: ...


class Method(Generic[P, T]):
    """Stands for an operation until a client wraps it, and tells type checkers what it becomes."""

    def __init__(self, operation: Callable[Concatenate[Session, P], Steps[T]]):
        self.operation = operation

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: Client, owner: type) -> Callable[P, T]: ...
        @overload
        def __get__(self, client: AsyncClient, owner: type) -> Callable[P, Later[T]]: ...
        @overload
        def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
        def __get__(self, client: object, owner: type) -> Any: ...


class ClipMethod:
    """The same for an operation that gives a list for a list."""

    def __init__(self, operation: Callable[..., Steps[Result | list[Result]]]):
        self.operation = operation

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: Client, owner: type) -> ClipCall[Result, list[Result]]: ...
        @overload
        def __get__(
            self, client: AsyncClient, owner: type
        ) -> ClipCall[Later[Result], Later[list[Result]]]: ...
        @overload
        def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
        def __get__(self, client: object, owner: type) -> Any: ...


class InverseMethod:
    """The same for istft."""

    def __init__(self, operation: Callable[..., Steps[Result | list[Result]]]):
        self.operation = operation

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: Client, owner: type) -> InverseCall[Result, list[Result]]: ...
        @overload
        def __get__(
            self, client: AsyncClient, owner: type
        ) -> InverseCall[Later[Result], Later[list[Result]]]: ...
        @overload
        def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
        def __get__(self, client: object, owner: type) -> Any: ...


class Methods(BaseClient):
    mel = ClipMethod(_clips.mel)
    spectrum = ClipMethod(_clips.spectrum)
    welch = ClipMethod(_clips.welch)
    peaks = ClipMethod(_clips.peaks)
    istft = InverseMethod(_clips.istft)
    filter = ClipMethod(_clips.filter)
    fft = Method(_rows.fft)
    from_frames = Method(_rows.from_frames)
    filters = Method(_descriptions.filters)
    describe = Method(_descriptions.describe)

    ping = Method(_admin.ping)
    status = Method(_admin.status)
    reload = Method(_admin.reload)
    upgrade = Method(_admin.upgrade)
    catalog = Method(_admin.catalog)
    tenant = Method(_admin.tenant)
    clients = Method(_admin.clients)
    disconnect_clients = Method(_admin.disconnect_clients)
    models = Method(_admin.models)
    show_model = Method(_admin.show_model)
    export_model = Method(_admin.export_model)
    import_model = Method(_admin.import_model)
    activate_model = Method(_admin.activate_model)
    rollback_model = Method(_admin.rollback_model)
    bypass_model = Method(_admin.bypass_model)
    pin_model = Method(_admin.pin_model)
    unpin_model = Method(_admin.unpin_model)
    delete_model = Method(_admin.delete_model)
    merge_models = Method(_merge.merge_models)

    evaluate_model = Method(_jobs.evaluate_model)
    train = Method(_jobs.train)
    jobs = Method(_jobs.jobs)
    show_job = Method(_jobs.show_job)
    wait_for_job = Method(_jobs.wait_for_job)
    cancel_job = Method(_jobs.cancel_job)
    job_file = Method(_jobs.job_file)

    def __init_subclass__(cls, wrap: Callable[[Any], object] | None = None):
        """A program's own subclass gives no `wrap`, and inherits the wrapped methods."""
        super().__init_subclass__()
        for name, method in vars(Methods).items():
            if wrap and isinstance(method, Method | ClipMethod | InverseMethod):
                setattr(cls, name, wrap(method.operation))
