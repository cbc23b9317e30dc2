"""A plugin made with the SDK."""

import os
import sys

from nursery_sup import Plugin

plugin = Plugin()


@plugin.hook
def activate():
    plugin.call("note", "activate")


@plugin.hook
def greet(name):
    return f"{plugin.call('word')} {name}, from Python"


@plugin.hook
def ask(method):
    return plugin.call(method)


@plugin.hook
def prefix():
    return sys.prefix


@plugin.hook
def die():
    os._exit(7)


@plugin.hook
def deactivate():
    plugin.call("note", "deactivate")


plugin.serve()
