# A few clean points on an S-curve on the unit sphere, as in the MCAE paper's Figure 2.
data: {source: s_curve, train_rows: 10}
model: {latent_dim: 1, hidden: [128, 128, 128], output: sphere}
curvature: {alpha: 0.0001}
train: {epochs: 3000}
compare: true
