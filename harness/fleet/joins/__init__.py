"""Fleet files: several tables, joined by unit and time."""
