"""Logistic regression, a linear support vector machine and a multilayer perceptron."""
