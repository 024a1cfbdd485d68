"""The limits that a project or its operator sets, beside all that a site asks for."""
