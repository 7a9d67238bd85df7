name: site
test: null  # the sites to hold out; null holds out each in turn
