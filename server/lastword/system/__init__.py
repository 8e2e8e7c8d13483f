"""The machine: its files, cores and cgroups."""
