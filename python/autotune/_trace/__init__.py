"""Measures a model of transformers on tensors that have no memory."""
