import sys

from tercel.cli import main

sys.exit(main())
