import unittest

from durations import seconds


class Seconds(unittest.TestCase):
    def test_units(self):
        self.assertEqual([seconds("90s"), seconds("2m"), seconds("1h30m5s")], [90, 120, 5405])

    def test_nonsense(self):
        self.assertRaises(ValueError, seconds, "soon")
