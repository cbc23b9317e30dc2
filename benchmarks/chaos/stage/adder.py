"""The worker."""

import locking


class Adder:
    def __init__(self, name):
        locking.hold(name)

    def add(self, a, b):
        return a + b
