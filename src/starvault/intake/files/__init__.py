"""Reads deliveries that are files: CSV and its relatives, Parquet, JSON Lines and xlsx."""

from starvault.intake.files.difference import stage_difference
from starvault.intake.files.staged import File, Reject, Staged
from starvault.intake.files.staging import line_of, stage

__all__ = ["File", "Reject", "Staged", "line_of", "stage", "stage_difference"]
