"""Children that run Python in a process of their own and take calls: workers, and pools of them."""

from .breaker import Circuit, CircuitBreaker, CircuitOpen
from .dispatcher import QueueFull
from .spec import PoolSpec, WorkerSpec

__all__ = ["Circuit", "CircuitBreaker", "CircuitOpen", "PoolSpec", "QueueFull", "WorkerSpec"]
