"""Spark with Delta Lake: a folder of Delta tables."""

from starvault.engines.spark.engine import Spark

__all__ = ["Spark"]
