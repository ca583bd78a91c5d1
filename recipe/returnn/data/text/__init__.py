"""LmDataset and TranslationDataset: text with one sequence a line."""
