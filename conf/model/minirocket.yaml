name: minirocket
kernels: ${oc.select:for_model.minirocket.kernels,10000}
balance: weights # or none
epochs: 100
