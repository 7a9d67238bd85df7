name: session
test: null  # the sessions to hold out; null holds out each in turn
