"""The project file, hermesctl.toml: how it is read, what it may not grant, and how `init` writes it."""
