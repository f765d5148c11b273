"""Tools that inspect and test kernels: statistics, profiles, reports and the command line."""
