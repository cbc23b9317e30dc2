"""A tree to other systems' files: systemd, launchd, Docker, Nomad and Kubernetes."""
