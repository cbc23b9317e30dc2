"""The dashboard, REST and Prometheus metrics. The libraries of the extra `web` load only to serve."""
