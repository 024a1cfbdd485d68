"""The audit log, and the reports made from it. docs/audit-log.md describes the format."""

#: Raise this with any change that an older reader would misread, and keep reading the old ones.
FORMAT = 1
