"""A small manager with Sisyphus's job API, job ids and work folders. Import its names from `recipe.workflow`."""
