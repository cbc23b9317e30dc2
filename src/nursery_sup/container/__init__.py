"""Docker and Podman containers as children."""

from .spec import ContainerSpec

__all__ = ["ContainerSpec"]
