"""Ways to spoil an input."""

import re

_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"|[\w.-]+|\[[^][\n]*]|{[^{}\n]*}')
_VALUES = [
    *(b"", b'""', b"0", b"-1", b"1e999", b"-0.0", b"1e-320", b"1e300", b"9" * 30, b"9" * 400, b"9" * 5000),
    *(b"NaN", b"true", b"null", b"[]", b"{}", b"[[]]", b"[null]", b'{"a": {}}', b'"\\ud800"', b'"\\u0000"'),
    *(b'"/"', b'"inf"', b'"nan"', b'"9999-12-31T23:59:59-12:00"', b'"0001-01-01T00:00:00+12:00"'),
]
_SIGNS = [
    *(b"\xff", b"\0", b"\r", b"\n", b"\t", b" ", b"'", b'"', b"\\", b"%", b"%(", b"${", b"}", b"[", b"]"),
    *(b"*", b"&a ", b"*a", b"#", b";", b"=", b":", b",", b"|", b"@@", b"..", b"~", b"(", b"a" * 300),
    *(each.encode() for each in ("\ufeff", "\u00b2", "\u0663", "\u2028", "\u0130", "\x85", "\x1b[2J")),
]


def spoil(chance, data):
    for _ in range(chance.choice([1, 1, 1, 2, 3, 6])):
        tokens = [each for each in _TOKEN.finditer(data) if data[each.end() : each.end() + 1] != b":"]
        tokens = tokens if chance.random() < 0.6 else list(re.finditer(rb"\w+", data))
        if tokens and chance.random() < 0.7:
            start, end = chance.choice(tokens).span()
            new = chance.choice(chance.choice([_VALUES, _VALUES, _SIGNS, [each[0] for each in tokens]]))
        else:
            start = chance.randint(0, len(data))
            end, other = start + chance.choice([0, 0, 1, 1, 4, 40]), chance.randint(0, len(data))
            new = chance.choice([chance.choice(_SIGNS), chance.randbytes(1), data[other : other + 40], b""])
        data = data[:start] + new + data[end:]
    return data


def pump(chance, data):
    """A function from a size to `data` with one piece repeated that far, its first name made distinct."""
    lines = data.splitlines(keepends=True)
    if chance.random() < 0.4:
        first = chance.randrange(len(lines))
        start = sum(map(len, lines[:first]))
        end = start + sum(map(len, lines[first : first + chance.choice([1, 1, 2, 3])]))
    else:
        start = chance.randrange(len(data))
        end = start + chance.choice([1, 1, 2, 3, 5, 10, 30])
    piece = chance.choice(_SIGNS) if chance.random() < 0.25 else data[start:end]
    names = list(re.finditer(rb"[A-Za-z]+", piece))
    cut = chance.choice(names[:2]).end() if names and chance.random() < 0.6 else None

    def grown(size):
        count = size // (len(piece) + (cut is not None) * 6)
        copies = [piece if cut is None else b"%s%06d%s" % (piece[:cut], n, piece[cut:]) for n in range(count)]
        return data[:start] + b"".join(copies) + data[start:]

    return grown
