"""The plugin."""

import locking

from nursery_sup import Plugin

plugin = Plugin()


@plugin.hook
def add(a, b):
    return a + b


locking.hold("plugin")
plugin.serve()
