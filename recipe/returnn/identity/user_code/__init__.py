"""Taking the user's live functions, classes and instances apart, and telling them from libraries' code."""
