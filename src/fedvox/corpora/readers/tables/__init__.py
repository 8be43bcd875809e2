"""Tables as they come: delimited text, workbooks and Parquet. Every cell is read as a string."""
