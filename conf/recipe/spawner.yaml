name: spawner
sigma: 0.05
band: 0.1  # how far time may warp, as a share of the length
