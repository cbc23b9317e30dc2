"""Specs: frozen descriptions of what to run, checked on construction."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Final, Literal, Protocol, Self, get_args, runtime_checkable

import attrs

from .checks import check_choice, check_count, check_flag, check_name, check_seconds
from .dependencies import outside_needs
from .errors import NotSupported, SpecError, suggestion
from .health import Probe, as_probe
from .policy import SECONDS, Backoff, RestartLimit, as_backoff
from .watch import Watch, as_watch

if TYPE_CHECKING:
    from .context import RunContext
    from .status import Exit
    from .timetable import Timetable

Restart = Literal["permanent", "transient", "temporary", "never"]
Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]
AutoShutdown = Literal["never", "any_significant", "all_significant"]
Order = Literal["listed", "parallel"]
StartFailure = Literal["abort", "retry"]

MAX_DEPTH: Final = 50
MAX_REPLICAS: Final = 100_000

_RESTARTS = get_args(Restart)
# The default of an option whose real default depends on other options.
_AUTO: Any = object()


@runtime_checkable
class Timing(Protocol):
    """What the `schedule` option takes: something that decides when a child runs."""

    @property
    def starts_jobs(self) -> bool:
        """Whether the child runs only when told to. If not, it is a service that gets restarted."""

    @property
    def timeout(self) -> float | None:
        """How long a job's run may last."""

    async def keep_time(self, timetable: Timetable) -> None:
        """Start runs through `timetable`. Cancelled when the child is stopped."""


@attrs.frozen
class ChildSpec:
    """The options of every child. A new kind of child subclasses this and defines `run`."""

    #: The word that `status` shows for children of this class.
    kind: ClassVar[str] = "child"
    #: The capabilities that its runs offer, so that an idle child can say "not now" instead of "never".
    capabilities: ClassVar[frozenset[str]] = frozenset()
    #: The `details` that hold for a whole set of replicas, whose status shows them too.
    details_of_set: ClassVar[tuple[str, ...]] = ()

    name: str
    restart: Restart = attrs.field(default=_AUTO, kw_only=True)
    significant: bool = attrs.field(default=False, kw_only=True)
    critical: bool = attrs.field(default=False, kw_only=True)
    backoff: Backoff | str | None = attrs.field(default=None, kw_only=True)
    depends_on: Sequence[str] = attrs.field(default=(), kw_only=True)
    autostart: bool = attrs.field(default=True, kw_only=True)
    start_timeout: float | None = attrs.field(default=_AUTO, kw_only=True, metadata=SECONDS)
    stop_timeout: float | None = attrs.field(default=0, kw_only=True, metadata=SECONDS)
    cancel_timeout: float = attrs.field(default=5, kw_only=True, metadata=SECONDS)
    health: Probe | Callable[[], Awaitable[object]] | None = attrs.field(default=None, kw_only=True)
    schedule: Timing | None = attrs.field(default=None, kw_only=True)
    watch: Watch | Sequence[str] | str | None = attrs.field(
        default=None, kw_only=True, metadata={"unit": "path"}
    )
    replicas: int | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_name(self.name)
        subject = self.subject
        if self.schedule is not None and not isinstance(self.schedule, Timing):
            raise SpecError(f"{subject}: schedule is {self.schedule!r}", hint="Give a Schedule.")
        if self.restart is _AUTO:
            self._set("restart", "transient" if self.one_shot else "permanent")
        if self.start_timeout is _AUTO:
            self._set("start_timeout", None if self.one_shot else 60)
        check_choice(subject, "restart", self.restart, _RESTARTS)
        for flag in ("significant", "critical", "autostart"):
            check_flag(subject, flag, getattr(self, flag))
        if self.start_timeout is not None:
            check_seconds(subject, "start_timeout", self.start_timeout, positive=True)
        if self.stop_timeout is not None:
            check_seconds(subject, "stop_timeout", self.stop_timeout)
        check_seconds(subject, "cancel_timeout", self.cancel_timeout, positive=True)
        if self.replicas is not None:
            check_count(subject, "replicas", self.replicas, most=MAX_REPLICAS)
        self._set("backoff", as_backoff(subject, "backoff", self.backoff))
        self._set("health", as_probe(subject, "health", self.health))
        self._set("watch", as_watch(self.watch))
        self._set("depends_on", _as_names(subject, self.depends_on))
        if self.restart == "permanent" and self.significant:
            raise SpecError(
                f"{subject}: a permanent child is always restarted, so it cannot be significant",
                hint='Set restart="transient" or "temporary".',
            )

    async def run(self, context: RunContext) -> Exit | None:
        """Do one run of the child.

        Call `context.ready()` once it can serve, and end when `context.stop_requested`. The run is
        cancelled `stop_timeout` seconds after that request, and must leave nothing behind. Return None
        for a normal end, or an `Exit`; an exception is a crash.
        """
        raise NotSupported(
            f"{self.subject}: {type(self).__name__} does not say how to run",
            hint="Define `async def run(self, context)` on it.",
        )

    @property
    def subject(self) -> str:
        """How errors name this spec."""
        return f'child "{self.name}"'

    @property
    def ready_on_exit(self) -> bool:
        """Whether it counts as ready only when it has finished with success."""
        return getattr(self, "ready", None) == "exit"

    @property
    def one_shot(self) -> bool:
        """Whether a run is meant to end: a migration or a scheduled job."""
        return self.ready_on_exit or self.is_job

    @property
    def is_job(self) -> bool:
        """Whether it runs only when its schedule says so."""
        return self.schedule is not None and self.schedule.starts_jobs

    @property
    def values_needed(self) -> tuple[str, ...]:
        """The names in `depends_on` whose values each run receives."""
        return ()

    @property
    def files_written(self) -> tuple[str, ...]:
        """The files and folders that the tree writes for this child, which no `watch` reacts to."""
        return ()

    def _set(self, option: str, value: object) -> None:
        object.__setattr__(self, option, value)

    def _with(self, **options: object) -> Self:
        """Return a copy with other options, unchecked: the world may have changed since construction."""
        twin = copy.copy(self)
        for option, value in options.items():
            twin._set(option, value)
        return twin


@attrs.frozen
class SupervisorSpec(ChildSpec):
    """A child that starts, watches and restarts other children, by OTP's rules."""

    kind: ClassVar[str] = "supervisor"

    children: Sequence[ChildSpec] = ()
    strategy: Strategy = attrs.field(default="one_for_one", kw_only=True)
    restart_limit: RestartLimit | None = attrs.field(default=RestartLimit(3, within=5), kw_only=True)
    auto_shutdown: AutoShutdown = attrs.field(default="never", kw_only=True)
    order: Order = attrs.field(default="listed", kw_only=True)
    start_failure: StartFailure = attrs.field(default="abort", kw_only=True)
    child_backoff: Backoff | str | None = attrs.field(default=None, kw_only=True)
    max_children: int | None = attrs.field(default=None, kw_only=True)
    start_timeout: float | None = attrs.field(default=None, kw_only=True, metadata=SECONDS)
    stop_timeout: float | None = attrs.field(default=None, kw_only=True, metadata=SECONDS)
    # Derived: how deep it nests, and who inside depends on which names outside.
    _depth: int = attrs.field(init=False, default=1, eq=False, repr=False)
    _needs: Mapping[str, str] = attrs.field(init=False, factory=dict, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        subject = self.subject
        check_choice(subject, "strategy", self.strategy, get_args(Strategy))
        check_choice(subject, "auto_shutdown", self.auto_shutdown, get_args(AutoShutdown))
        check_choice(subject, "order", self.order, get_args(Order))
        check_choice(subject, "start_failure", self.start_failure, get_args(StartFailure))
        self._set("child_backoff", as_backoff(subject, "child_backoff", self.child_backoff))
        if self.schedule or self.health or self.watch:
            raise SpecError(
                f"{subject}: a supervisor has no schedule, health check or watch of its own",
                hint="Put it on the children.",
            )
        if not isinstance(self.restart_limit, RestartLimit | None):
            raise SpecError(
                f"{subject}: restart_limit is {self.restart_limit!r}",
                hint="Give RestartLimit(3, within=5), or None for no limit.",
            )
        try:
            self._set("children", tuple(self.children))
        except TypeError:
            raise SpecError(f"{subject}: children is not a list", hint="Give a list of specs.") from None
        if self.max_children is not None:
            check_count(subject, "max_children", self.max_children, least=len(self.children))
        names: set[str] = set()
        for child in self.children:
            self.check_member(child)
            if child.name in names:
                raise SpecError(
                    f'{subject}: two children are named "{child.name}"',
                    hint="Rename one, or use replicas for copies of one spec.",
                )
            names.add(child.name)
        self._set("_depth", 1 + max(map(depth_of, self.children), default=0))
        check_depth(subject, self._depth)
        needs = {child.name: needs_of(child) for child in self.children}
        self._set("_needs", outside_needs(subject, needs, listed=self.order == "listed"))

    @property
    def subject(self) -> str:
        return f'supervisor "{self.name}"'

    def check_member(self, child: object) -> None:
        """Refuse what cannot be a child of this supervisor."""
        if not isinstance(child, ChildSpec):
            raise SpecError(
                f"{self.subject}: {child!r} is not a spec",
                hint="Wrap it in TaskSpec(name, fn) or ProcessSpec(name, command).",
            )
        if child.significant and self.auto_shutdown == "never":
            raise SpecError(
                f'{child.subject}: it is significant, but {self.subject} has auto_shutdown="never"',
                hint='Set auto_shutdown="any_significant" or "all_significant" there.',
            )


def needs_of(spec: ChildSpec) -> dict[str, str]:
    """Map each name outside `spec` that is depended on to the path, from `spec`'s name, of who depends."""
    needs = dict.fromkeys(spec.depends_on, spec.name)
    if isinstance(spec, SupervisorSpec):
        return {name: f"{spec.name}/{path}" for name, path in spec._needs.items()} | needs
    return needs


def depth_of(spec: ChildSpec) -> int:
    """Return how many supervisors deep `spec` is."""
    return spec._depth if isinstance(spec, SupervisorSpec) else 0


def check_depth(subject: str, depth: int) -> None:
    """Refuse a tree that nests deeper than the limit."""
    if depth > MAX_DEPTH:
        raise SpecError(f"{subject}: supervisors nest more than {MAX_DEPTH} deep", hint="Flatten the tree.")


def check_root(spec: object) -> SupervisorSpec:
    """Return `spec` if it can be the root of a tree."""
    if not isinstance(spec, SupervisorSpec):
        raise SpecError(
            f"the root of a tree must be a supervisor, not {getattr(spec, 'subject', repr(spec))}",
            hint='Wrap it: SupervisorSpec("app", [...]).',
        )
    if spec.replicas is not None or spec.depends_on:
        raise SpecError(
            f"{spec.subject}: the root cannot have replicas or depends_on",
            hint="Put it under another supervisor.",
        )
    for name, path in spec._needs.items():
        raise unknown_dependency(path, name, [child.name for child in spec.children])
    return spec


def unknown_dependency(path: str, name: str, known: Sequence[str]) -> SpecError:
    """Return the error for a name in `depends_on` that nothing has."""
    return SpecError(
        f'child "{path}": it depends on "{name}", which is neither its sibling nor an ancestor\'s',
        path=path,
        hint=suggestion(name, [other for other in known if other != path]),
    )


def _as_names(subject: str, names: Any) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    if not isinstance(names, list | tuple | set | frozenset) or not all(isinstance(n, str) for n in names):
        raise SpecError(f"{subject}: depends_on is {names!r}", hint="Give a list of children's names.")
    return tuple(dict.fromkeys(sorted(names) if isinstance(names, set | frozenset) else names))
