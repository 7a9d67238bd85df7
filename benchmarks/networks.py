"""Networks that read the raw signal. Every fit takes the same number of steps.

`BiLSTM` is the spiral paper's stack of `torch.nn.LSTM` layers, with a faster kernel.
"""

import numpy as np
import torch
from torch import nn

from train import BiLSTM

STEP_COUNT, BATCH_SIZE = 500, 32
LEARNING_RATE, WEIGHT_DECAY = 3e-3, 1e-4
FRAME_LENGTH = 4
PREDICTION_BATCH_SIZE = 256


class FramedBiLstm(BiLSTM):
    """One layer, of which each step reads `FRAME_LENGTH` points."""

    def __init__(self, channel_count, class_count):
        super().__init__(channel_count * FRAME_LENGTH, class_count, hidden=(32,))

    def forward(self, x):
        return super().forward(x.unfold(2, FRAME_LENGTH, FRAME_LENGTH).mT.flatten(1, 2))


def build_convolution(input_width, width, kernel_size=5, stride=1):
    convolution = nn.Conv1d(input_width, width, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm1d(width))


class ResidualCnn(nn.Module):
    """A strided convolution, three residual blocks with max pooling between them, and a global average."""

    def __init__(self, channel_count, class_count, width=32):
        super().__init__()
        self.stem, self.head = build_convolution(channel_count, width, 7, 2), nn.Linear(width, class_count)
        self.blocks = nn.ModuleList(
            nn.Sequential(build_convolution(width, width), nn.ReLU(), build_convolution(width, width))
            for _ in range(3)
        )

    def forward(self, x):
        x = self.stem(x).relu()
        for depth, block in enumerate(self.blocks):
            x = nn.functional.max_pool1d(x, 2) if depth else x
            x = (x + block(x)).relu()
        return self.head(x.mean(2))


NETWORKS = {
    "paper_bilstm": (BiLSTM, {}),
    "small_bilstm": (FramedBiLstm, {}),
    "residual_cnn": (ResidualCnn, {}),
    "small_cnn": (ResidualCnn, {"width": 16}),
}


def predict_with_network(name, X, y, test, seed, step_count=STEP_COUNT):
    """Train on class-balanced batches of the class indices `y`, and return probabilities for `test`."""
    torch.manual_seed(seed)
    mean, std = X.mean((0, 2))[:, None], X.std((0, 2))[:, None]
    X, test = (torch.from_numpy((values - mean) / np.where(std > 0, std, 1)) for values in (X, test))
    y, (network_type, options) = torch.from_numpy(y), NETWORKS[name]
    network = network_type(X.shape[1], int(y.max()) + 1, **options)
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, step_count)
    for rows in torch.multinomial(1 / y.bincount()[y], step_count * BATCH_SIZE, True).split(BATCH_SIZE):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(X[rows]), y[rows]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        schedule.step()
    network.eval()
    with torch.no_grad():
        return torch.cat([network(batch).softmax(1) for batch in test.split(PREDICTION_BATCH_SIZE)]).numpy()
