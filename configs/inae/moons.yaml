# Two noisy moons in nine dimensions, as in the InAE paper's Figure 2.
data: {source: moons, dimension: 9, noise: 0.15, train_rows: 1000, validation_rows: 200}
model:
  hidden: [32]
  inner: null
  components: null
  schedule: constant
  rounds: 5
  graph: adaptive
  corruption: gaussian
  noise: 0.3
  alpha: 100
  tau: 10
  steps_per_round: 300
  learning_rate: 0.01
