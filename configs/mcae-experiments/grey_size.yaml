# For a local copy, set data.source to the folder of IDX files.
title: "Clean grey images against their number (MCAE, Figure 6)"
data: {source: tfds:fashion_mnist, test_rows: 2000}
model: {latent_dim: 32, hidden: [64, 64], output: sigmoid}
train: {epochs: 1000, max_steps: 4000, learning_rate: 0.002, clip_norm: 10}
conditions:
  images:
    1000: {data: {train_rows: 800, validation_rows: 200}}
    2000: {data: {train_rows: 1600, validation_rows: 400}}
    3000: {data: {train_rows: 2400, validation_rows: 600}}
seeds: 3
search_seeds: 1
candidates:
  ae: {}
  vae: {coefficients: [0.003, 0.02, 0.1]}
  dae: {coefficients: [0.1, 0.25, 0.5]}
  rcae: {coefficients: [0.005, 0.03, 0.15], options: {points: 8}}
  dcae: {coefficients: [0.003, 0.1, 3], options: {points: 8}}
  dhae: {coefficients: [0.1, 3, 100], options: {points: 8}}
  irae: {coefficients: [10, 100, 1000], options: {points: 8}}
  nrae: {coefficients: [0.02, 0.1, 0.4]}
  mcae: {coefficients: [0.002, 0.01, 0.05], options: {points: 8}}
  pca: {}
