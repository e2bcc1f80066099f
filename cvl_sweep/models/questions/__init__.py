"""Representations of questions, and the encoders that read them."""
