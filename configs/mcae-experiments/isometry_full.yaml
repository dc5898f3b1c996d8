extends: isometry
title: "Error against curvature for IRAE and MCAE (MCAE, Figure 3, full scale)"
model: {hidden: [512, 512, 512]}
train: {epochs: 10000}
