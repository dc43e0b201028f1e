"""What others get of a warehouse: the mapping workbook, the HTML page, exports and dbt sources."""
