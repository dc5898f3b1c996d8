# The paper gives no network for its curves. This one is wider and trains longer.
extends: table1
title: "A sine curve from 50 noisy points (MCAE, Table 1, full scale)"
model: {hidden: [512, 512, 512]}
train: {epochs: 10000, learning_rate: 0.001}
