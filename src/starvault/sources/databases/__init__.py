"""Extracts from source databases, and never writes to them.

    connections   opens a model's databases, and remembers their columns
    schema        what a database says of a table, and how that completes the model
    reflection    asks a database or an ORM class for that
    database      one consistent read; `dialects` has a subclass for each kind of database
    table         reads the rows that may have changed, with the help of `watermarks`
    comparison    compares those rows with history
    extraction    checks them, and writes the changes as a delivery

Only reflection, database and dialects import SQLAlchemy. commands/extraction.py takes the deliveries into history.
"""
