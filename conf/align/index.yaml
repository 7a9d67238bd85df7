# The n-th mode of every recording goes in slot n. Right for a joint decomposition or fixed bands.
name: index
