# The paper gives no widths. All rows but the validation rows train.
extends: table2
title: "MNIST and CIFAR-10 (InAE, Table 2, full scale)"
data: {train_rows: null, validation_rows: 10000, test_rows: null}
model: {hidden: [1000], steps_per_round: 10000}
