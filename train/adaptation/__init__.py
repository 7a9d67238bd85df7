"""Adaptation of a trained model to another lab, without the recordings that it was trained on."""
