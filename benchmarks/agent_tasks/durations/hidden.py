from durations import seconds

assert [seconds("90s"), seconds("2h"), seconds("1h5s"), seconds("0m")] == [90, 7200, 3605, 0]
for text in ("", "5", "5x", "1h!", "h"):
    try:
        seconds(text)
    except ValueError:
        continue
    raise AssertionError(f"{text!r} was accepted")
