import prices


def total(nets):
    return sum(prices.calc(net, 0.2) for net in nets)
