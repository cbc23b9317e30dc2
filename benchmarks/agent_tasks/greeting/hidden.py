from greeting import greet

assert greet("Ada") == "Hello, Ada!"
assert greet("Grace Hopper") == "Hello, Grace Hopper!"
