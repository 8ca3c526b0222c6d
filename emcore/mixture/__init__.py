"""The scikit-learn interface to the engine, for plain arrays."""
