"""A linear probe on frozen pretrained encoders, which is epoch 0 of training.

1. `selection` chooses the feature sources on val. With too few labels, `cold_start` takes a rule.
2. `reduction` projects each source to a few hundred dimensions.
3. `fit` has the task fit its head on those, and puts the whole into one network.
"""
