# Subject ids. A side that is left null takes everyone else.
name: listed
train: null
test: null
