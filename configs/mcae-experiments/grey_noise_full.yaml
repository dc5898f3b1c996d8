title: "Grey images against noise (MCAE, Figures 5 and 7, full scale)"
data: {train_rows: 8000, validation_rows: 2000}
model: {hidden: [512, 512], output: sigmoid}
train: {epochs: 1000, report_every: 80}
conditions:
  dataset:
    mnist: {data: {source: tfds:mnist}, model: {latent_dim: 16}}
    fashion_mnist: {data: {source: tfds:fashion_mnist}, model: {latent_dim: 32}}
    kmnist: {data: {source: tfds:kmnist}, model: {latent_dim: 32}}
  noise: [0.1, 0.2, 0.3]
seeds: 3
search_seeds: 1
figures: [scores, examples]
candidates:
  ae: {}
  ae_early: {}
  vae: {coefficients: [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]}
  dae: {coefficients: [0.01, 0.03, 0.05, 0.1, 0.2, 0.4, 0.8]}
  rcae: {coefficients: [0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 1]}
  dcae: {coefficients: [0.001, 0.01, 0.1, 1, 10, 100, 1000]}
  dhae: {coefficients: [0.001, 0.01, 0.1, 1, 10, 100, 1000]}
  irae: {coefficients: [0.01, 0.1, 1, 10, 100, 1000, 10000]}
  nrae: {coefficients: [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]}
  mcae: {coefficients: [0.00001, 0.0001, 0.001, 0.01, 0.03, 0.1, 1]}
  pca: {}
