"""The EM loops.

`batch` works with any model that implements `protocols`. `minibatch` and `variance_reduced` subsample independent
rows, so they are specific to mixtures.
"""
