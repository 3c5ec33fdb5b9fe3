"""`explore`: searches the orders of two tasks' steps for a race."""
