# 50 noisy points on a sine curve, as in the MCAE paper's Figure 2.
data: {source: sine, noise: 0.3}
model: {latent_dim: 1, hidden: [128, 128, 128]}
curvature: {alpha: 0.02}
train: {epochs: 1500}
compare: true
