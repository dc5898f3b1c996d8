extends: grey_noise_full
title: "Clean grey images against their number (MCAE, Figure 6, full scale)"
data: {train_rows: null, validation_rows: null}
conditions:
  noise: null
  images:
    1000: {data: {train_rows: 800, validation_rows: 200}}
    2000: {data: {train_rows: 1600, validation_rows: 400}}
    5000: {data: {train_rows: 4000, validation_rows: 1000}}
    10000: {data: {train_rows: 8000, validation_rows: 2000}}
figures: [scores]
candidates: {ae_early: null}
