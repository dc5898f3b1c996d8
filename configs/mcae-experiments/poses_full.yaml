# Set data.source to the folder of NTU RGB+D's .skeleton files, which its makers give on request.
extends: poses
title: "Human poses (MCAE, Table 4 and Figure 10, full scale)"
data: {test_rows: 9000}
model: {hidden: [512, 512]}
train: {epochs: 5000, learning_rate: 0.0001, clip_norm: null}
conditions:
  action: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20,
           21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40,
           41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60]
average_over: action
seeds: 1
joint_parents: [1, 20, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 20, 22, 7, 24, 11]
candidates:
  weight_decay: {coefficients: [0.000003, 0.00001, 0.00003, 0.0001, 0.0003, 0.001, 0.003]}
  vae: {coefficients: [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]}
  dae: {coefficients: [0.01, 0.03, 0.05, 0.1, 0.2, 0.4, 0.8]}
  rcae: {coefficients: [0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 1], options: {points: null}}
  dcae: {coefficients: [0.0001, 0.001, 0.01, 0.1, 1, 10, 100], options: {points: null}}
  dhae: {coefficients: [0.0001, 0.001, 0.01, 0.1, 1, 10, 100], options: {points: null}}
  irae: {coefficients: [0.0001, 0.001, 0.01, 0.1, 1, 10, 100], options: {points: null}}
  nrae: {coefficients: [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]}
  mcae: {coefficients: [0.00001, 0.0001, 0.001, 0.01, 0.03, 0.1, 1], options: {points: null}}
