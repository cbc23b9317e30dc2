"""Run by path, with the channel to the supervisor as stdin."""

import sys

if __name__ == "__main__":
    # Last on the path, so that no neighbour of this package hides a standard module.
    sys.path.append(__file__.rsplit("/", 2)[0])
    __import__("spawner.server").server.main(sys.argv[1:])
