"""Fuzz our parsers, from a seed, under a cap on memory and time. It exits with 1 on any finding.

    python benchmarks/fuzz [--inputs 10000] [--shapes 100] [--seed 1] [TARGET...]

Each gets spoiled inputs, which it must accept or refuse with an error of ours. It also gets shapes: a
sample with one piece repeated to 10 kB and to 100 kB, where time and memory must grow in proportion.
"""

import argparse
import gc
import itertools
import logging
import operator
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import tracemalloc

from mutations import pump, spoil
from targets import TARGETS

MEMORY_BYTES = 1 << 30
CPU_SECONDS = 30
USUAL_SIZE = 10_000
#: For ten times the size. A quadratic parser has 100. Below the floors, a ratio is mostly noise.
ALLOWED_RATIO = 30
FLOOR_SECONDS, FLOOR_BYTES = 0.003, 200_000
#: It starts two processes for each input.
SHARES = {"conversation": 0.02}


class OutOfTime(BaseException):
    pass


def out_of_time(*_):
    raise OutOfTime


def attempt(parse, data):
    """Whether it was accepted, and the CPU time that it took."""
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.alarm(10 * CPU_SECONDS)
    began = time.process_time()
    try:
        return parse(data), time.process_time() - began
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)


def peak(parse, data):
    tracemalloc.start()
    try:
        parse(data)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def growth(parse, small, large, weigh):
    """The ratios of time and of memory. A bad time is taken again, since noise only ever adds."""
    slower = ALLOWED_RATIO + 1
    for _ in range(2):
        if slower > ALLOWED_RATIO:
            gc.collect()
            slower = attempt(parse, large)[1] / max(attempt(parse, small)[1], FLOOR_SECONDS)
    weigh = weigh and slower <= ALLOWED_RATIO
    return slower, peak(parse, large) / max(peak(parse, small), FLOOR_BYTES) if weigh else 0


def fuzz(name, options):
    parse, good = TARGETS[name]
    good = [each if isinstance(each, bytes) else each.encode() for each in good]
    chance, share = random.Random(f"{options.seed} {name}"), SHARES.get(name, 1)
    findings, accepted, worst = {}, 0, (0, 0)
    inputs, shapes = (round(count * share) for count in (options.inputs, options.shapes))
    if not sum(map(parse, good)):
        findings["no sample is accepted"] = good[0]
    for number in range(inputs + shapes):
        sample = chance.choice(good)
        try:
            if number < inputs:
                accepted += attempt(parse, data := spoil(chance, sample))[0]
            else:
                grown = pump(chance, sample)
                data = grown(len(sample) // 8 + 60)
                ratios = growth(parse, grown(USUAL_SIZE), grown(10 * USUAL_SIZE), number % 5 == 0)
                worst = tuple(map(max, worst, ratios))
                if max(ratios) > ALLOWED_RATIO:
                    findings["{:.0f} times the time, {:.0f} times the memory".format(*ratios)] = data
        except (Exception, OutOfTime) as error:
            ours = [each for each in traceback.extract_tb(error.__traceback__) if "nursery_sup" in each[0]]
            place = f"{ours[-1].filename.rpartition('nursery_sup')[2]}:{ours[-1].lineno}" if ours else ""
            if not any(known.startswith(f"{place} {type(error).__name__}") for known in findings):
                findings[f"{place} {error!r}"[:300]] = data
    print(f"{name:<16}{inputs:>8,}{accepted:>10,}{shapes:>8}{worst[0]:>7.1f}{worst[1]:>8.1f}", flush=True)
    for finding, data in findings.items():
        print(f"  FINDING {finding}\n    {_change(good, data)}")
    return len(findings)


def _agreement(first, second):
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, first, second)))


def _change(good, data):
    """The part of `data` that is not in the nearest sample."""
    start = max(_agreement(each, data) for each in good)
    end = len(data) - max(_agreement(each[::-1], data[::-1]) for each in good)
    return repr(data[max(start - 30, 0) : max(start, end) + 20])[:150]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), metavar="TARGET")
    parser.add_argument("--inputs", type=int, default=10_000)
    parser.add_argument("--shapes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    for number in (signal.SIGPROF, signal.SIGALRM):
        signal.signal(number, out_of_time)
    logging.getLogger().addHandler(logging.NullHandler())
    print(f"{'':<16}{'inputs':>8}{'accepted':>10}{'shapes':>8}{'time':>7}{'memory':>8}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        findings = sum(fuzz(name, options) for name in options.targets)
    print(f"Seed {options.seed}: {findings} findings")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
