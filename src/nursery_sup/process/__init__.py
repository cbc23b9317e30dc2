"""OS processes as children: `ProcessSpec`, its options and its probes."""
