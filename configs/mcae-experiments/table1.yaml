title: "A sine curve from 50 noisy points (MCAE, Table 1)"
data: {source: sine, validation_rows: 200}
model: {latent_dim: 1, hidden: [64, 64, 64]}
train: {epochs: 3000, learning_rate: 0.002, together: 5}
conditions: {noise: [0.1, 0.2, 0.3]}
seeds: 5
candidates:
  ae: {}
  ae_early: {}
  weight_decay: {coefficients: [0.00001, 0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01]}
  vae: {coefficients: [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]}
  dae: {coefficients: [0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 0.8]}
  rcae: {coefficients: [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]}
  dcae: {coefficients: [0.0003, 0.01, 0.3, 3, 15, 100, 1000]}
  dhae: {coefficients: [0.3, 3, 15, 100, 1000, 10000, 100000]}
  irae: {coefficients: [0.01, 0.03, 0.1, 1, 3, 30, 300]}
  nrae: {coefficients: [0.01, 0.1, 0.5, 2, 10, 50, 250], options: {order: 2}}
  mcae: {coefficients: [0.0003, 0.001, 0.002, 0.008, 0.025, 0.06, 0.2]}
  pca: {}
