# scikit-learn's 8 x 8 handwritten digits, with the default model.
data: {source: digits, train_rows: 1000, validation_rows: 200, test_rows: 597}
model: {hidden: [256]}
