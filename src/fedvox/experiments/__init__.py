"""What is built from ordinary runs: sweeps, audits, dry runs and the demo."""
