# Noisy Fashion-MNIST with the MCAE paper's networks. For a local copy, set
# data.source=train-images-idx3-ubyte.gz data.test_source=t10k-images-idx3-ubyte.gz
data:
  source: tfds:fashion_mnist
  noise: 0.3
  train_rows: 2000
  validation_rows: 500
  test_rows: 2000
model: {latent_dim: 32, hidden: [512, 512], output: sigmoid}
curvature: {alpha: 0.3, points: 4, every: 4}
# A lower limit would clip the steps with curvature so hard that the network overfits.
train: {epochs: 200, clip_norm: 70}
compare: true
