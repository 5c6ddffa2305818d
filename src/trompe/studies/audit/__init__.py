"""An audit: one detector's worst case over a fixed cascade of attacks, on its own photographs."""
