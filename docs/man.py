"""Print the man page, made from the command line itself: python docs/man.py > docs/nursery-sup.1"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from nursery_sup.cli.root import COMMANDS, root

ENVIRONMENT = {
    "NURSERY_SUP_CONFIG": "The config file, as with --config.",
    "NURSERY_SUP_PROFILE": "The profile to lay over it, as with --profile.",
    "NURSERY_SUP_HOME": "The folder of all state and settings, in place of the two below.",
    "NURSERY_SUP_URL, NURSERY_SUP_TOKEN": "Another tree, as with --url, and its token.",
    "NURSERY_SUP_WEB_TOKEN, NURSERY_SUP_WEB_READ_TOKEN": "The tokens that web accepts.",
    "NURSERY_SUP_MCP_TOKEN": "The token that mcp accepts over HTTP.",
    "NURSERY_SUP_TEST_ENGINE": "The command of the engine that runs tests in a container.",
    "NURSERY_SUP_CONTAINMENT": "subreaper or group, to turn the stronger layers off.",
    "NO_COLOR": "Turns colour off.",
}
FILES = {
    "nursery.yaml": "The tree, in this folder or one above. It may also end in .yml, .toml or .json.",
    "~/.local/state/nursery-sup": "Each daemon's socket, log, history and what was added at run time.",
    "~/.config/nursery-sup": "The list of hosts, and the agent's presets.",
}


def text(words: str) -> str:
    """As roff must have it, so that none of it is taken for a request."""
    words = words.replace("\\", r"\e").replace("-", r"\-").replace("`", "")
    return re.sub(r"(?m)^(?=[.'])", r"\\&", words)


def terms(meanings: dict[str, str]) -> Iterator[str]:
    for term, meaning in meanings.items():
        yield f".TP\n\\fB{text(term)}\\fR\n{text(meaning)}".rstrip()


def options(command: click.Command) -> dict[str, str]:
    found = {}
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            choices = "|".join(getattr(option.type, "choices", ()))
            value = "" if option.is_flag else f" {option.metavar or choices or option.type.name.upper()}"
            found[", ".join([*option.opts, *option.secondary_opts]) + value] = option.help or ""
    return found


def paragraphs(command: click.Command) -> Iterator[str]:
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        verbatim = paragraph.removeprefix("\b\n")
        yield f".PP\n{text(paragraph)}" if verbatim == paragraph else f".PP\n.nf\n{text(verbatim)}\n.fi"


def describe(name: str, command: click.Command, common: dict[str, str]) -> Iterator[str]:
    arguments = command.collect_usage_pieces(click.Context(command))[1:]
    yield f'.SS "{text(" ".join([name, *arguments]))}"'
    yield from paragraphs(command)
    yield from terms(
        {term: meaning for term, meaning in options(command).items() if common.get(term) != meaning}
    )
    for inner, each in getattr(command, "commands", {}).items():
        yield from describe(f"{name} {inner}", each, common)


def page() -> Iterator[str]:
    yield '.TH NURSERY-SUP 1 "" nursery-sup "User Commands"'
    yield ".SH NAME\nnursery\\-sup \\- run and steer supervision trees of processes and tasks"
    yield ".SH SYNOPSIS\n\\fBnursery\\-sup\\fR COMMAND [OPTIONS] [ARGUMENTS]\n.SH DESCRIPTION"
    yield from paragraphs(root)
    yield ".SH OPTIONS\nThose that name a tree may also follow a command that uses one."
    yield from terms(common := options(root))
    for heading, names in COMMANDS.items():
        yield f'.SH "{heading.upper()}"'
        for name in names:
            yield from describe(name, root.get_command(click.Context(root), name), common)
    codes = Path(__file__).with_name("cli.md").read_text().partition("| Exit code |")[2].partition("\n\n")[0]
    sections = {"EXIT STATUS": dict(re.findall(r"\| (\d+) \| (.*) \|", codes)), "ENVIRONMENT": ENVIRONMENT}
    for heading, meanings in (sections | {"FILES": FILES}).items():
        yield f'.SH "{heading}"'
        yield from terms(meanings)


if __name__ == "__main__":
    print(*page(), sep="\n")
