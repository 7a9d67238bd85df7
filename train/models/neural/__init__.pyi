from . import descriptors as descriptors
from . import dynamics as dynamics
from . import networks as networks
from . import torch_state as torch_state
from . import training as training
from .lstm.network import BiLSTM as BiLSTM
from .lstm.network import FrameBiLSTM as FrameBiLSTM
