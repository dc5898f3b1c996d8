title: "Error against curvature for IRAE and MCAE (MCAE, Figure 3)"
data: {source: sine}
model: {latent_dim: 1, hidden: [64, 64, 64], curvature_points: 50}
train: {epochs: 3000, together: 5}
conditions: {noise: [0.3]}
seeds: 5
figures: [curvature, manifolds]
candidates:
  ae: {}
  ae_early: {}
  irae: {coefficients: [0.001, 0.01, 0.1, 1, 3, 10, 100]}
  mcae: {coefficients: [0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3]}
  pca: {}
