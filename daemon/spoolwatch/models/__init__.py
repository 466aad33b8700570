"""Naive Bayes, the Gaussian mixture and the hidden Markov model: arrays in, arrays out."""
