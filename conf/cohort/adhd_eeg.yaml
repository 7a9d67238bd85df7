# EEG of children with ADHD and of controls. The files state neither source, unit nor rate.
name: adhd_eeg
credit: Probably Nasrabadi et al. 2020, IEEE DataPort
licence: None stated
root: data/adhd_eeg
files: "{label}/{subject}.npy"
columns: [Fp1, Fp2, F3, F4, C3, C4, P3, P4, O1, O2, F7, F8, T7, T8, P7, P8, Fz, Cz, Pz]
channels: null  # all nineteen
units: counts
sensors:
  left: {channels: [Fp1, F3, C3, P3, O1, F7, T7, P7], mirror: right}
  right: [Fp2, F4, C4, P4, O2, F8, T8, P8]
source_rate: 128  # that of the probable source
positive: adhd
rate: 128
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
