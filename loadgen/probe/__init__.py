"""The probe runs inside a Python service. `inside` is that code, and the rest is the coordinator's end of it."""
