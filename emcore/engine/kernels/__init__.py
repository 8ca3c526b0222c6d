"""All code that Numba compiles. Results leave this package as ordinary arrays, never in SIMD layout."""
