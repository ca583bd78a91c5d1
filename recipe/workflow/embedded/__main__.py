import sys

from recipe.workflow.embedded.cli import main

sys.exit(main())
