"""A folder for each command that starts a service. Each is built on the engine in `runner`."""
