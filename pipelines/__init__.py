"""The commands. Each only assembles components."""
