"""Memory-mapped files through which every thread and process records. They outlive kill -9."""
