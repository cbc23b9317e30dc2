import unittest

from shapes import area


class Area(unittest.TestCase):
    def test_a_rectangle(self):
        self.assertEqual(area(3, 4), 12)
