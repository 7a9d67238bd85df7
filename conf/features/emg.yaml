name: emg
when: before # or after synthesis
order: 4 # of the autoregressive model
