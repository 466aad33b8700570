"""Settings, their defaults and their validation: a module per section of the file."""
