name: cgan
steps: 800
batch_size: 32
learning_rate: 0.0005
points: 1024  # longer recordings are squeezed to this, and samples stretched back
