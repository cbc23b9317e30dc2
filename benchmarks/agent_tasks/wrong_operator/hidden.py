from shapes import area

assert [area(3, 4), area(0, 9), area(2.5, 2)] == [12, 0, 5]
