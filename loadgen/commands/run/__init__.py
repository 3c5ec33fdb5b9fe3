"""`run`: puts load on each variant, and judges its checks."""
