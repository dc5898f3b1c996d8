extends: alpha_sweep
title: "The learnt curve at each coefficient (MCAE, Figures 2 and 4, full scale)"
model: {hidden: [512, 512, 512]}
train: {epochs: 10000, together: 5, patience: 100}
seeds: 5
