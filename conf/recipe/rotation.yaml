name: rotation
probability: 0.5  # of a sign flip; recipe=rotate is a true rotation
per_channel: false
centred: false
