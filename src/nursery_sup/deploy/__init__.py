"""A tree to other systems' files: systemd, launchd, Docker, Nomad and Kubernetes."""

from .boot import launchd_plist, systemd_unit
from .export import Export
from .image import dockerfile
from .kubernetes import kubernetes_objects
from .nomad import nomad_jobs
from .source import Source, read_source

__all__ = [
    "Export",
    "Source",
    "dockerfile",
    "kubernetes_objects",
    "launchd_plist",
    "nomad_jobs",
    "read_source",
    "systemd_unit",
]
