"""Recordings: rows that follow one another in time. docs/recordings.md has the method."""
