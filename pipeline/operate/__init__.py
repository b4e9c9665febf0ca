"""What operators use: `check`, `status`, alerts, `verify` and `rebuild`."""
