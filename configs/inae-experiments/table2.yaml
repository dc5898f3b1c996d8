# For local copies, set conditions.dataset.mnist.data.source and the same for cifar10.
title: "MNIST and CIFAR-10 (InAE, Table 2)"
data: {train_rows: 2000, validation_rows: 500, test_rows: 1000}
model: {hidden: [128], steps_per_round: 300, learning_rate: 0.002,
        inner: null, components: null, graph: knn, schedule: constant}  # The paper's method.
conditions:
  dataset:
    mnist: {data: {source: tfds:mnist}}
    cifar10: {data: {source: tfds:cifar10}}
seeds: 3
search_seeds: 1
candidates:
  pixels: {}
  pca: {coefficients: [16, 48, 128]}
  ae: {coefficients: [1, 3, 7]}
  rbm: {coefficients: [1, 3, 7]}
  dae: {coefficients: [0.2, 0.4, 0.6]}
  cae: {coefficients: [0.01, 0.1, 1]}
  inae: {coefficients: [0.5, 2, 8]}
