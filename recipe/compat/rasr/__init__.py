"""The files of RASR (once called Sprint), read without RASR."""
