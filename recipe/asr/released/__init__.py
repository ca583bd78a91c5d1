"""The steps of the first release, which keep their job ids. New experiments use `recipe.asr`."""
