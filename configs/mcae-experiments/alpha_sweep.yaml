title: "The learnt curve at each coefficient (MCAE, Figures 2 and 4)"
model: {latent_dim: 1, hidden: [64, 64, 64]}
train: {epochs: 3000, together: 3, patience: 30}
conditions:
  curve:
    sine: {data: {source: sine, noise: 0.3}}
    s_curve: {data: {source: s_curve, train_rows: 10}, model: {output: sphere}}
seeds: 3
figures: [manifolds]
candidates:
  ae: {}
  ae_early: {}
  dae: {coefficients: [0.01, 0.03, 0.1, 0.2, 0.3, 1]}
  rcae: {coefficients: [0.0001, 0.001, 0.01, 0.03, 0.1, 1]}
  mcae: {coefficients: [0.00001, 0.0001, 0.001, 0.01, 0.1, 1]}
  pca: {}
