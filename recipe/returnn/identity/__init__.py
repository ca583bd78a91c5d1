"""What makes two experiments the same: the canonical form, hashing of code, writing a config, differences."""
