"""The engine that every command uses: a Run, its Sessions, their Scorecards, and the watchers that look on."""
