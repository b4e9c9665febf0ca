"""New files: fetched, checked, kept and recorded."""
