"""Three formats, as people really save them, and values that YAML would like to change."""

import codecs
import json

import pytest

YAML = """\
children:
  - name: café
    command: [sleep, 10]
    stop_timeout: 1.5
    env: {V: 1.10}
"""
TOML = """\
[[children]]
name = "café"
command = ["sleep", 10]
stop_timeout = 1.5
env.V = 1.10
"""
JSON = (
    '{"children": [\n{"name": "café", "command": ["sleep", 10],\n"stop_timeout": 1.5, "env": {"V": 1.10}}]}'
)
SAMPLES = {"n.yaml": YAML, "n.YML": YAML, "n.toml": TOML, "n.JSON": JSON, "json.yaml": JSON}
SAVES = {
    "plain": str.encode,
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_however_saved_gives_the_same_spec(files, name, save):
    [child] = files.load(SAVES[save](SAMPLES[name]), name).spec.children
    assert (child.name, child.command, child.stop_timeout) == ("café", ("sleep", "10"), 1.5)
    assert child.env == {"V": "1.10"}


@pytest.mark.parametrize(
    "word",
    ["no", "on", "Yes", "022", "1.10", "22:22", "1e3", "0x1F", "1_000", "2024-01-02", "~", "NULL", ".inf"],
)
def test_yaml_traps_stay_as_written_in_env_and_arguments(files, word):
    child = files.child(f"command: [echo, {word}], env: {{V: {word}, {word}: key}}")
    assert child.command == ("echo", word)
    assert child.env == {"V": word, word: "key"}


def test_a_tasks_arguments_are_numbers_only_where_nothing_is_lost(files):
    child = files.child(
        'task: "trio:sleep", args: [1, 1.5, true, null, no, 022, 22:22, "7", [2]], kwargs: {k: on}'
    )
    assert child.args == (1, 1.5, True, None, "no", "022", "22:22", "7", [2])
    assert child.kwargs == {"k": "on"}
    [problem] = files.problems('children: [{name: a, task: "trio:sleep", args: [1.10]}]')
    assert 'Write "1.10" for the one, 1.1 for the other' in problem


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.yaml", "children: [{name: a, command: x, umask: 027}]"),
        ("n.yaml", "children: [{name: a, command: x, umask: 27}]"),
        ("n.toml", 'children = [{name = "a", command = "x", umask = 0o27}]'),
        ("n.toml", 'children = [{name = "a", command = "x", umask = 27}]'),
        ("n.json", '{"children": [{"name": "a", "command": "x", "umask": "027"}]}'),
    ],
)
def test_a_umask_is_always_octal(files, name, text):
    assert files.load(text, name).spec.children[0].umask == 0o27


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("n.yaml", "children: []\nname: a\nname: b", 'n.yaml:3: the key "name" is already on line 2'),
        ("n.json", '{"children": [],\n"children": []}', 'n.json:2: the key "children" is already on line 1'),
        ("n.toml", "children = []\nchildren = []\n", "n.toml:2: not valid TOML"),
        ("n.yaml", "children:\n\t- name: a", "Indent with spaces"),
        ("n.yaml", "```yaml\nchildren: []\n```", "belong to Markdown"),
        ("n.toml", "children\xa0= []", "no-break space"),
        ("n.json", "{\u201cchildren\u201d: []}", "curly quotes"),
        ("n.json", '{"children":\n[],}', "n.json:2: not valid JSON"),
        ("n.yaml", "children: [{name: a, command: [echo, ${A}]}]", "put quotes around a value that has ${"),
        ("n.yaml", "children: []\n---\nchildren: []", "n.yaml:3: a second YAML document"),
        ("n.yaml", "children: !!python/object/apply:os.getpid []", "tags are not supported"),
        ("n.yaml", "children: []\nname: a\x07", "n.yaml:2: the control character U+0007"),
        ("n.yaml", "children: []\n# caf\xe9".encode("latin-1"), "n.yaml:2: the text is not valid UTF-8"),
        ("n.yaml", "children: [{name: a, command: x, env: {A: b,c}}]", "env.c: it has no value"),
        ("n.yaml", "children: [{name: a, command: x, replicas: 010}]", "could be octal or decimal"),
        ("n.yaml", "", 'there is no "children" key'),
        ("n.yaml", "children:", "children has no value"),
        ("n.yaml", "- a", "must be a mapping"),
        ("n.yaml", "children: &a [*a]", "names no finished anchor"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(files, name, text, expected):
    assert expected in "\n".join(files.problems(text, name))


def test_anchors_and_merge_keys_work(files):
    config = files.load("""
        x-common: &common {command: one, stop_timeout: 3}
        children:
          - {<<: *common, name: a, command: two}
    """)
    assert (config.spec.children[0].command, config.spec.children[0].stop_timeout) == ("two", 3)


def test_an_alias_bomb_is_refused(files):
    levels = [f"x-{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 9)}]" for i in range(1, 12)]
    [problem] = files.problems("\n".join(["x-0: &l0 [a]", *levels, "children: []"]))
    assert "expands to more than 500,000 values" in problem


def test_a_template_bomb_is_refused(files):
    templates = {
        f"t{i}": {"children": [{"name": f"c{j}", "template": f"t{i + 1}"} for j in range(9)]}
        for i in range(12)
    }
    text = json.dumps(
        {"templates": templates | {"t12": {"command": "x"}}, "children": [{"name": "a", "template": "t0"}]}
    )
    assert "over 10,000 children" in files.problems(text)[0]


@pytest.mark.parametrize("depth", [100, 100_000])
@pytest.mark.parametrize(
    ("name", "start"), [("n.yaml", "children: "), ("n.toml", "children = "), ("n.json", "")]
)
def test_deep_nesting_is_refused(files, name, start, depth):
    assert "nested more than 64 deep" in files.problems(start + "[" * depth + "]" * depth, name)[0]


def test_a_huge_file_is_refused(files):
    assert "larger than 4 MB" in files.problems(b"#" * 4_000_001)[0]


def test_toml_mistakes_have_their_own_lines(files):
    problems = files.problems(
        '''
        [[children]]
        name = "a"  # [[children]]
        command = """
        x = [
        """
        [[children]]
        name = "group"
        [[children.children]]
        name = "b"
        command = [
          "x",
          ["y"],
        ]
        [children.children.log]
        "kep" = 1979-05-27 07:32:00
        ''',
        "n.toml",
    )
    assert [problem.split(": ")[:2] for problem in problems] == [
        ["n.toml:12", 'child "group/b"'],
        ["n.toml:15", 'child "group/b"'],
    ]
