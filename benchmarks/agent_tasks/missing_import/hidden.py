from triangle import hypotenuse

assert [hypotenuse(3, 4), hypotenuse(5, 12), hypotenuse(0, 0)] == [5, 13, 0]
