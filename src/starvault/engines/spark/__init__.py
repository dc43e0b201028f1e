"""Spark with Delta Lake: a folder of Delta tables."""
