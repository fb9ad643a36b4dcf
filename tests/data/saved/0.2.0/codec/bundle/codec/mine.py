def decimals(x, rate):
    return x.round(rate)
