"""The tap relays between a service and its stores. It changes no byte, reports each step, and can hold one back."""
