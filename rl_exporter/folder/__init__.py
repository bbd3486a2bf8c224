"""The run folder: its files, how they are written, and how a killed attempt is finished."""
