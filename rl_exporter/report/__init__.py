"""Reading run folders, and other tools' CSV files, for the command line."""
