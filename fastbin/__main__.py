import sys

from fastbin._cli import main

sys.exit(main())
