"""`boulder clean`: which job folders nothing needs any more, and the trash that they are moved to."""
