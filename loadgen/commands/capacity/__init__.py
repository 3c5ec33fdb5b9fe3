"""`capacity`: the highest load at which a service keeps its limits and its checks."""
