"""Readers and writers of users' files. They find a table's layout, and know no model."""
