"""The exceptions that training code may want to catch."""


class CheckpointError(RuntimeError):
    """A checkpoint could not be saved or restored."""


class MemoryLimitError(MemoryError):
    """Memory use reached `ram_stop`. A checkpoint was saved first."""
