def calc(net, tax):
    return round(net * (1 + tax), 2)
