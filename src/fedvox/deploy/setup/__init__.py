"""The folder that `fedvox deploy` writes: configuration, certificates and the commands to run."""
