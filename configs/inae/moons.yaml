# Two noisy moons in nine dimensions, as in the InAE paper's Figure 2.
data: {source: moons, dimension: 9, noise: 0.15, train_rows: 1000, validation_rows: 200}
model:
  hidden: [32]
  rounds: 5
  graph: adaptive
  corruption: gaussian
  noise: 0.3
  alpha: 10
  tau: 30
