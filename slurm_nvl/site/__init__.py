"""Putting nvl on a cluster: the files that a site installs, and the doctor that checks the result."""
