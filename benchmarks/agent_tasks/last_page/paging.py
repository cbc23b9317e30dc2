def pages(items, size):
    """Split a list into lists of at most `size` items."""
    count = len(items) // size
    return [items[number * size : (number + 1) * size] for number in range(count)]
