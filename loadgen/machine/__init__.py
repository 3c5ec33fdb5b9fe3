"""The machine that a run uses: its processes, their logs, scratch folders, ports and allowed hosts."""
