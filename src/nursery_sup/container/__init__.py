"""Docker and Podman containers as children."""
