"""Off-policy evaluation from confounded logs, with instruments."""
