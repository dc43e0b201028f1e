"""What each command does. `load` is the place to start reading."""
