"""One line for the tools that people train with. Each module needs its own extra."""
