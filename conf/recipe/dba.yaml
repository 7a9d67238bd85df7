name: dba
partners: 2
iterations: 3
band: 0.1  # how far time may warp, as a share of the length
