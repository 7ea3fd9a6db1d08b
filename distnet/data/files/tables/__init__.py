"""Tables: delimited text, workbooks, Parquet and JSON Lines."""
