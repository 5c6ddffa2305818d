"""The guard: signals of tampering that need only a detector's predictions and the pixels."""
