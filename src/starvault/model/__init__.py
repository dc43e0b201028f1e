"""starvault.yml as validated settings, and what all kinds of table are declared with: names, types and expressions."""
