"""Hidden Markov models: the engine's emission distributions and EM solver, with a Markov chain over the components.

Array shapes use `n` for the number of rows of all sequences, `d` for the number of Gaussian dimensions, and `k` for the
number of states.
"""
