name: recombine
