"""The kernel. Every table after the history is a timeline of keys, and every load does the same to each:

find the touched keys (`scope`), compute what their rows should be (`derive`, `windows`), and write the
difference (`sync`). While it is worked on, a timeline's intervals are in `_valid_from` and `_valid_to`.
"""
