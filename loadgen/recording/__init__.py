"""Records the requests that a user's own client sends, names them, and follows their ids."""
