import sys

from recipe.commands import main

sys.exit(main())
