"""When two specs mean the same, although they were built twice."""

import functools


def comparable(value: object) -> object:
    """Return `value` with each `partial`, which compares by identity, taken apart."""
    if isinstance(value, functools.partial):
        return (functools.partial, comparable(value.func), comparable(value.args), comparable(value.keywords))
    if type(value) is tuple or type(value) is list:
        return tuple(comparable(item) for item in value)
    if type(value) is dict:
        return {key: comparable(item) for key, item in value.items()}
    return value


def same(a: object, b: object) -> bool:
    """Return whether they are equal. What refuses to be compared, as arrays do, counts as different."""
    try:
        return a is b or bool(a == b)
    except Exception:
        return False
