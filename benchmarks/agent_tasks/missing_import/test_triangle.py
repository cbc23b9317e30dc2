import unittest

from triangle import hypotenuse


class Hypotenuse(unittest.TestCase):
    def test_three_and_four(self):
        self.assertEqual(hypotenuse(3, 4), 5)
