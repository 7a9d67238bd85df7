name: spectrum
axes: ${oc.select:for_model.spectrum.axes,null}  # neighbouring channels that make one sensor; null follows cohort.sensors
bands: 8         # equally wide, up to half the rate
segment: 32      # points
balance: weights # or none
epochs: 200
