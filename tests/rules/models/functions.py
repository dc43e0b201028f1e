def label(row):
    return f"{row['name']} of {row['city']}"
