# The paper gives no widths; the splits are those of Larochelle et al. (2007).
extends: variants
title: "The seven MNIST variants (InAE, Table 1, full scale)"
data: {train_rows: null, validation_rows: null, test_rows: null}
model: {hidden: [1000, 1000], steps_per_round: 2500, learning_rate: 0.002}
conditions:
  task:
    mnist-rot: {data: {task: mnist-rot, train_rows: 10000, validation_rows: 2000}}
    mnist-back-rand: {data: {task: mnist-back-rand, train_rows: 10000, validation_rows: 2000}}
    mnist-back-image: {data: {task: mnist-back-image, train_rows: 10000, validation_rows: 2000}}
    mnist-rot-back-image: {data: {task: mnist-rot-back-image, train_rows: 10000, validation_rows: 2000}}
    rectangles: {data: {task: rectangles, train_rows: 1000, validation_rows: 200, test_rows: 50000}}
    rectangles-image: {data: {task: rectangles-image, train_rows: 10000, validation_rows: 2000, test_rows: 50000}}
    convex: {data: {task: convex, train_rows: 6000, validation_rows: 2000, test_rows: 50000}}
