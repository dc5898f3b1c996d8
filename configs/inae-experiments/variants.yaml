# data.task_dir names the folder of the original .amat files. Without them the tasks are
# generated, the first four from the digits in data.source.
title: "The seven MNIST variants (InAE, Table 1)"
data: {source: tfds:mnist, train_rows: 1000, validation_rows: 500, test_rows: 2000}
model: {hidden: [128, 128], steps_per_round: 200, learning_rate: 0.004,
        inner: null, components: null, graph: knn, schedule: constant}  # The paper's method.
conditions:
  task: [mnist-rot, mnist-back-rand, mnist-back-image, mnist-rot-back-image,
         rectangles, rectangles-image, convex]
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
