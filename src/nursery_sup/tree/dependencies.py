"""Checks that the dependencies among one supervisor's children can be met."""

from collections.abc import Mapping

from .errors import SpecError


def outside_needs(subject: str, needs: Mapping[str, Mapping[str, str]], *, listed: bool) -> dict[str, str]:
    """Refuse cycles and wrong order among siblings, and return the needs that no sibling meets.

    `needs` maps each child, in listed order, to the names that it or something inside it depends on,
    and those to the path of the dependent. A supervisor is ready only when its children are, so what
    they need, it needs.
    """
    edges = {child: [name for name in names if name in needs] for child, names in needs.items() if names}
    if cycle := _find_cycle(edges):
        raise SpecError(
            f"{subject}: depends_on makes a cycle: {' -> '.join(cycle)}",
            hint="Remove one of these dependencies.",
        )
    if listed and edges:
        place = {child: index for index, child in enumerate(needs)}
        for child, names in edges.items():
            for name in names:
                if place[name] > place[child]:
                    raise SpecError(
                        f'child "{needs[child][name]}": it depends on "{name}", which is listed after it',
                        hint=f'List "{name}" first, or set order="parallel" on {subject}.',
                    )
    return {name: path for names in needs.values() for name, path in names.items() if name not in needs}


def _find_cycle(edges: Mapping[str, list[str]]) -> list[str] | None:
    cleared: set[str] = set()
    for origin in edges:
        trail = {origin: iter(edges[origin])}
        while trail:
            last = next(reversed(trail))
            name = next(trail[last], None)
            if name is None:
                cleared.add(trail.popitem()[0])
            elif name in trail:
                steps = list(trail)
                return [*steps[steps.index(name) :], name]
            elif name not in cleared:
                trail[name] = iter(edges.get(name, ()))
    return None
