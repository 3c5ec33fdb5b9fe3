"""`profile`: names what costs a service its time under load."""
