"""Trials and searches. A sweep's background process starts here, since it may have to step one."""
