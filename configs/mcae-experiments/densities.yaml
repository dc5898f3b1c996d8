title: "How a plain autoencoder's curvature varies (MCAE, Figure 9)"
data: {train_rows: 1000, validation_rows: 250, test_rows: 1000}
model: {output: sigmoid, curvature_points: 100}
conditions:
  dataset:
    mnist:
      data: {source: tfds:mnist}
      model: {latent_dim: 16, width: 0.25}
      train: {epochs: 400, learning_rate: 0.002}
    fashion_mnist:
      data: {source: tfds:fashion_mnist}
      model: {latent_dim: 32, width: 0.25}
      train: {epochs: 400, learning_rate: 0.002}
    cifar10:
      data: {source: tfds:cifar10}
      model: {latent_dim: 64, network: convolutional, width: 0.0625, activation: relu}
      train: {epochs: 20, batch_size: 8, report_every: 125}
seeds: 3
figures: [densities]
candidates: {ae: {}, pca: {}}
