"""Deliveries in, staged rows out: the landing folder, the archive, file readers and database extraction."""
