import basket
import prices

assert prices.gross_price(100, 0.07) == 107
assert basket.total([10, 5]) == 18
assert not hasattr(prices, "calc")
