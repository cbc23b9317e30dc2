import unittest

from paging import pages


class Pages(unittest.TestCase):
    def test_a_short_last_page(self):
        self.assertEqual(pages([1, 2, 3], 2), [[1, 2], [3]])
