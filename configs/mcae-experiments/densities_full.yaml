title: "How a plain autoencoder's curvature varies (MCAE, Figure 9, full scale)"
data: {train_rows: 8000, validation_rows: 2000}
model: {output: sigmoid, curvature_points: 8000}
conditions:
  dataset:
    mnist: {data: {source: tfds:mnist}, model: {latent_dim: 16}, train: &grey {epochs: 1000, report_every: 80}}
    fashion_mnist: {data: {source: tfds:fashion_mnist}, model: {latent_dim: 32}, train: *grey}
    kmnist: {data: {source: tfds:kmnist}, model: {latent_dim: 32}, train: *grey}
    svhn:
      data: {source: tfds:svhn_cropped}
      model: &convolutional {latent_dim: 64, network: convolutional, activation: relu}
      train: &colour {epochs: 100, batch_size: 8, learning_rate: 0.0001, report_every: 1000}
    cifar10: {data: {source: tfds:cifar10}, model: *convolutional, train: *colour}
seeds: 1
figures: [densities]
candidates: {ae: {}, pca: {}}
