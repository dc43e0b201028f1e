"""Deliveries in, staged rows out: file readers and database extraction."""
