"""The record of every run: deliveries, rejects, steps and checks."""
