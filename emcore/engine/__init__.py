"""Expectation-maximization for mixtures of Gaussian and categorical distributions.

One iteration passes through these types:

    MixtureParameters -> EStepParameters -> SufficientStatistics -> ComponentMoments -> MixtureParameters
                 precompute           Dataset                normalize          MixtureMStep

`solvers` holds the loops, and `kernels` all compiled code. Array shapes use `n` for the number of rows, `d` for the
number of Gaussian dimensions, and `m` for the total number of components of the mixtures that are fitted together.
"""
