import unittest

import basket
import prices


class Basket(unittest.TestCase):
    def test_the_new_name(self):
        self.assertEqual(prices.gross_price(10, 0.2), 12)

    def test_the_total(self):
        self.assertEqual(basket.total([10, 5]), 18)
